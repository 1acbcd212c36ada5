"""NVIDIA's two C libraries, for the real pynvml to call: two GPUs; CUDA sees only the second."""

import ctypes
import time
import uuid
from types import SimpleNamespace

import pynvml

UUIDS = [uuid.UUID(int=0xA1), uuid.UUID(int=0xB2)]
PERCENT = [3, 87]


class Driver:
    def __init__(self):
        self.users = self.failures = self.readings = 0

    def install(self, patch):
        device = SimpleNamespace(
            client=SimpleNamespace(platform_version="PJRT C API\ncuda 13000"), local_hardware_id=0
        )
        patch.setattr(
            "hotloop.measure.watching.nvml.jax", SimpleNamespace(local_devices=lambda: [device])
        )
        patch.setattr("hotloop.measure.watching.nvml.POLL_S", 0.002)
        patch.setattr(pynvml, "nvmlLib", self)
        patch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
        load = ctypes.CDLL
        patch.setattr(
            ctypes, "CDLL", lambda name, **kw: self if name == "libcuda.so.1" else load(name, **kw)
        )

    def wait_for_readings(self, count):
        wanted = self.readings + count
        while self.readings < wanted:
            time.sleep(0.002)

    def cuDeviceGet(self, device, ordinal):
        device._obj.value = ordinal
        return 0 if ordinal == 0 else 101

    def cuDeviceGetUuid(self, buffer, device):
        buffer.raw = UUIDS[1].bytes
        return 0

    def nvmlInitWithFlags(self, flags):
        self.users += 1
        return pynvml.NVML_SUCCESS

    def nvmlShutdown(self):
        self.users -= 1
        return pynvml.NVML_SUCCESS

    def nvmlDeviceGetHandleByUUID(self, name, handle):
        index = [f"GPU-{each}".encode() for each in UUIDS].index(name.value)
        ctypes.cast(handle, ctypes.POINTER(ctypes.c_void_p))[0] = index + 1
        return pynvml.NVML_SUCCESS

    def nvmlDeviceGetUtilizationRates(self, handle, rates):
        if self.failures:
            self.failures -= 1
            return pynvml.NVML_ERROR_NOT_SUPPORTED
        rates._obj.gpu = PERCENT[ctypes.cast(handle, ctypes.c_void_p).value - 1]
        self.readings += 1
        return pynvml.NVML_SUCCESS
