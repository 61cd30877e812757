import os

import jax
import numpy as np
import pytest

import jaxest  # noqa: F401  (turns on 64-bit mode before any test makes an array)

# Compiling is most of the suite's time, and these halve it. With XLA_FLAGS set, even to "", they are left out.
QUICK_TO_COMPILE = ["--xla_backend_optimization_level=1"]
QUICK_TO_COMPILE += ["--xla_cpu_use_fusion_emitters=false"] * (jax.__version_info__ < (0, 11))
os.environ.setdefault("XLA_FLAGS", " ".join(QUICK_TO_COMPILE))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True, scope="module")
def _forget_compiled_programs():
    """Each compiled program holds memory maps, and a process has a limited number."""
    yield
    jax.clear_caches()


@pytest.fixture
def compilations():
    """A list that grows by one whenever XLA compiles."""
    seen = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
