import gc
import os

import jax
import pytest
from hypothesis import settings

from nvidia_stand_in import Driver

# The tests expect a CPU's exact repeats. A card's paths are tested by compiling for one.
os.environ["JAX_PLATFORMS"] = "cpu"
jax.config.update("jax_platforms", "cpu")
gc.set_threshold(100_000, 20, 20)  # a worker's heap grows large, and Python would keep searching it
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """One for all of xdist's workers."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory, shared_folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOTLOOP_CACHE_DIR", str(shared_folder / "cache"))
        patch.setenv("XDG_STATE_HOME", str(shared_folder / "state"))
        patch.setenv("TFDS_DATA_DIR", str(tmp_path_factory.mktemp("tfds")))
        patch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def private_wandb(tmp_path_factory):
    """No test can find the developer's key, or reach the real service."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            patch.delenv(name)
        for name in ("NETRC", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
            patch.setenv(name, str(tmp_path_factory.mktemp("wandb") / name))
        patch.setenv("WANDB_BASE_URL", "http://127.0.0.1:1")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        patch.setenv("WANDB__DISABLE_STATS", "true")
        yield


@pytest.fixture(autouse=True)
def quick_compilation(request, monkeypatch):
    """Most of the suite's time would go to LLVM. Marked tests, and their children, keep it all."""
    optimized = request.node.get_closest_marker("optimized")
    jax.config.update("jax_disable_most_optimizations", not optimized)
    if not optimized:
        monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")


@pytest.fixture
def compilations():
    """The names of the programs that JAX compiles during the test."""
    names = []

    def listen(event, duration_secs, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def nvidia(monkeypatch):
    driver = Driver()
    driver.install(monkeypatch)
    return driver
