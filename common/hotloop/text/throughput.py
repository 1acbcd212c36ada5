"""Tokens a second, and the share of a card's peak rate that they stand for."""

from typing import Any

import jax

from hotloop.loop import Timing

# Dense bfloat16 TFLOP/s, from NVIDIA's data sheets. The first name that a card has counts.
_PEAKS = {"H100 PCIe": 756, "H100 NVL": 835, "H100": 989, "H200 NVL": 835, "H200": 989}
_PEAKS |= {"B200": 2250, "A100": 312, "L40S": 362, "RTX 4090": 165}


class Throughput:
    """For a config that has the model's sizes, `batch_size`, `precision` and `mesh`."""

    def __init__(self, model: Any, cfg: Any) -> None:
        self._tokens = cfg.batch_size * cfg.context
        self._flops = flops_per_token(model, cfg)
        self._peak = peak_flops(cfg.precision) * (cfg.mesh.size if cfg.mesh else 1)
        self._before = Timing(0, 0, 0, 0)

    def since_last(self, timing: Timing) -> dict[str, float]:
        """By the clock, so validation, samples and saving count against it."""
        before, self._before = self._before, timing
        seconds = timing.run_s - before.run_s  # none between the chunks of a whole run
        steps_per_s = (timing.steps - before.steps) / seconds if seconds else timing.steps_per_s
        rates = {"tokens_per_s": round(steps_per_s * self._tokens)}
        if not self._peak:
            return dict(rates)
        return rates | {"share_of_peak": rates["tokens_per_s"] * self._flops / self._peak}


def flops_per_token(model: Any, cfg: Any) -> int:
    """As in PaLM's paper and nanoGPT: with all of attention's square, and no recomputation."""
    matrices = sum(x.size for x in jax.tree.leaves(model.blocks) if x.ndim > 1)
    head = model.embed.embedding.size
    return 6 * (matrices + head) + 12 * cfg.layers * cfg.width * cfg.context


def peak_flops(precision: str) -> float:
    """0 for a device that is not listed. Products of float32 run in TF32, at half the rate."""
    kind = jax.local_devices()[0].device_kind
    peak = next((rate for name, rate in _PEAKS.items() if name in kind), 0)
    return 1e12 * (peak if precision == "bfloat16" else peak / 2)
