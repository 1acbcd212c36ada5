import jax
import pytest
from hypothesis import settings

from nvidia_stand_in import Driver

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOTLOOP_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TFDS_DATA_DIR", str(tmp_path_factory.mktemp("tfds")))
        patch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
        yield


@pytest.fixture(autouse=True)
def quick_compilation(request):
    """Most of the suite's time would go to LLVM. Marked tests, and subprocesses, keep all of it."""
    optimized = request.node.get_closest_marker("optimized")
    jax.config.update("jax_disable_most_optimizations", not optimized)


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
