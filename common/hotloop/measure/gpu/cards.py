"""The cards that can be compiled for."""

from typing import NamedTuple

from hotloop.inputs import InputError

GIB, MIB, KIB = 2**30, 2**20, 2**10


class Card(NamedTuple):
    title: str
    capability: tuple[int, int]
    memory: int
    bandwidth_gb_s: int
    multiprocessors: int
    fpus: int  # this and the next two are of each multiprocessor
    threads: int
    shared_memory: int
    l2_cache: int
    clock_ghz: float

    @property
    def target_config(self) -> str:
        """XLA's GpuTargetConfigProto. Without a driver version it would capture no loop."""
        major, minor = self.capability
        return f"""
            platform_name: "CUDA"
            device_description_str: "{self.title}"
            runtime_version {{ major: 13 }}
            dnn_version_info {{ major: 9 minor: 29 }}
            gpu_device_info {{
                cuda_compute_capability {{ major: {major} minor: {minor} }}
                driver_version: "13.0.0"
                runtime_version: "13.0.0"
                device_memory_size: {self.memory}
                memory_bandwidth: {self.bandwidth_gb_s * 10**9}
                l2_cache_size: {self.l2_cache}
                clock_rate_ghz: {self.clock_ghz}
                core_count: {self.multiprocessors}
                fpus_per_core: {self.fpus}
                threads_per_core_limit: {self.threads}
                threads_per_block_limit: 1024
                threads_per_warp: 32
                shared_memory_per_core: {self.shared_memory}
                shared_memory_per_block_optin: {self.shared_memory - KIB}
                shared_memory_per_block: {48 * KIB}
                registers_per_core_limit: 65536
                registers_per_block_limit: 65536
                block_dim_limit_x: {2**31 - 1}
                block_dim_limit_y: 65535
                block_dim_limit_z: 65535
            }}"""


_A100 = Card("NVIDIA A100 40GB", (8, 0), 39 * GIB, 1555, 108, 64, 2048, 164 * KIB, 40 * MIB, 1.41)
CARDS = {
    "h100": Card(
        "NVIDIA H100 80GB", (9, 0), 79 * GIB, 3352, 132, 128, 2048, 228 * KIB, 50 * MIB, 1.98
    ),
    "a100": _A100,
    "a100-80gb": _A100._replace(title="NVIDIA A100 80GB", memory=79 * GIB, bandwidth_gb_s=2039),
    "rtx4090": Card(
        "NVIDIA RTX 4090", (8, 9), 23 * GIB, 1008, 128, 128, 1536, 100 * KIB, 72 * MIB, 2.52
    ),
}


def card_named(name: str) -> Card:
    if (card := CARDS.get(str(name).lower())) is None:
        raise InputError(f"there is no card named {name!r}; choose from {', '.join(CARDS)}")
    return card
