"""Build the C++ files with the system's compiler, once, and make their handlers known to XLA."""

import ctypes
import functools
import hashlib
import logging
import os
import platform
import re
import shlex
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import jax
import jaxlib.version

from hotloop.files import atomic_write, is_mine, private_cache

HERE = Path(__file__).parent
HANDLERS = (
    *("convolve", "kernel_gradient"),
    *("normalize", "normalize_gradient", "max_pool", "max_pool_gradient"),
)
_NATIVE = "-mcpu=native" if platform.machine() in ("arm64", "aarch64") else "-march=native"
_OPTIONS = "-std=c++17", "-O2", "-ffp-contract=fast", "-shared", "-fPIC", "-pthread", "-w", _NATIVE

# Within `with native_only(True):`, models use none but XLA's own operations, as an export must.
native_only = jax.make_user_context(default_value=False)

log = logging.getLogger(__name__)


def is_for(*arrays: jax.Array) -> bool:
    """It works on one CPU device."""
    if native_only.value:
        return False
    alone = all(jax.typeof(x).sharding.mesh.empty for x in arrays)
    return jax.default_backend() == "cpu" and alone and instructions() is not None


@functools.cache
def instructions() -> str | None:
    """Such as AVX2, once the kernel is loaded. None if it cannot be had."""
    try:
        library = _loaded()
    except OSError as error:
        log.warning("Convolutions take the slower, portable path: %s", error)
        return None
    for name in (f"hotloop_{each}" for each in HANDLERS):
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(getattr(library, name)), platform="cpu")
    library.hotloop_instructions.restype = ctypes.c_char_p
    return library.hotloop_instructions().decode()


def _loaded() -> ctypes.CDLL:
    """Two runs may both build it. Each stores a whole file, so neither loads half of one."""
    flags = [*_OPTIONS, *shlex.split(os.environ.get("HOTLOOP_CXXFLAGS", ""))]
    with suppress(OSError):
        for stored in (private_cache("kernel") / _key(flags)).glob("*.so"):
            if _is_sound(stored):
                return ctypes.CDLL(str(stored))
    with tempfile.TemporaryDirectory(prefix="hotloop-") as folder:
        _compile(flags, built := Path(folder, "kernel.so"))
        with suppress(OSError):  # a full cache only means building it again next time
            (home := private_cache("kernel") / _key(flags)).mkdir(mode=0o700, exist_ok=True)
            with atomic_write(stored := home / f"{_digest(built.read_bytes())}.so", 0o600) as file:
                file.write(built.read_bytes())
            if _is_sound(stored):
                return ctypes.CDLL(str(stored))
        return ctypes.CDLL(str(built))


def _is_sound(stored: Path) -> bool:
    """Another user's would run as this one, and a damaged one would crash the loader."""
    is_ours = is_mine(stored.parent) and is_mine(stored)
    return is_ours and stored.stem == _digest(stored.read_bytes())


def _compile(flags: list[str], target: Path) -> None:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    files = "-I", jax.ffi.include_dir(), str(HERE / "handlers.cc"), "-o", str(target)
    command = [*compiler, *flags, *files]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        raise OSError(f"there is no C++ compiler ({compiler[0]}). Install g++ or clang") from None
    if done.returncode:
        first = re.search(".*error.*", done.stderr)
        raise OSError(f"{compiler[0]} failed: {first[0] if first else done.returncode}")


def _key(flags: list[str]) -> str:
    """A cluster's machines share a cache, but not their instructions or their C library."""
    processor = platform.node()
    with suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
        processor = str(re.findall("^(?:model name|flags|Features|CPU part).*", lines, re.M))
    sources = [file.read_bytes() for file in sorted(HERE.iterdir()) if file.suffix in (".cc", ".h")]
    system = processor, platform.machine(), platform.libc_ver()
    facts = system, jaxlib.version.__version__, flags, sources
    return _digest(repr(facts).encode())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
