"""The utilization that `nvidia-smi` shows: the share of the last 1/6 to 1 s in which a kernel ran.

It counts every process on the GPU, and a kernel that uses one core as much as one that uses all.
"""

import ctypes
import statistics
import threading
import time
import uuid

import jax
import pynvml

from hotloop.measure.watching.timeline import Unavailable

LAG_S = 1.0  # a reading may describe this much of the past
POLL_S = 0.05


class Nvml:
    """Polls the default device's utilization from a thread, until it is closed."""

    def __init__(self) -> None:
        device = jax.local_devices()[0]
        if "cuda" not in device.client.platform_version.lower():
            raise Unavailable("JAX is not running on an NVIDIA GPU")
        try:
            pynvml.nvmlInit()
            self._handle = pynvml.nvmlDeviceGetHandleByUUID(_uuid(device.local_hardware_id))
            self._read()
        except (pynvml.NVMLError, OSError) as error:
            raise Unavailable(f"NVML failed: {error}") from error
        self._readings: list[tuple[float, float]] = []
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._poll, daemon=True)
        self._thread.start()

    def mean(self, since: float) -> float:
        """Of the readings taken after `since`, a time from `time.perf_counter`."""
        values = [value for when, value in self._readings if when >= since]
        if not values:
            raise Unavailable("the run was too short for NVML, which averages over up to a second")
        return statistics.fmean(values)

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        pynvml.nvmlShutdown()

    def _poll(self) -> None:
        while not self._closed.wait(POLL_S):
            try:
                self._readings.append((time.perf_counter(), self._read()))
            except pynvml.NVMLError:
                continue  # a missed reading must not end the run that it describes

    def _read(self) -> float:
        return pynvml.nvmlDeviceGetUtilizationRates(self._handle).gpu / 100


def _uuid(ordinal: int) -> str:
    """NVML numbers GPUs by PCI bus and sees them all; CUDA obeys CUDA_VISIBLE_DEVICES."""
    cuda = ctypes.CDLL("libcuda.so.1")
    device, raw = ctypes.c_int(), ctypes.create_string_buffer(16)
    if cuda.cuDeviceGet(ctypes.byref(device), ordinal) or cuda.cuDeviceGetUuid(raw, device):
        raise OSError(f"CUDA does not know device {ordinal}")
    return f"GPU-{uuid.UUID(bytes=raw.raw)}"
