import gc
import os

import jax
import numpy as np
import pytest

import jaxest  # noqa: F401  (turns on 64-bit mode before any test makes an array)

# Compiling is most of the suite's time, and these halve it. With XLA_FLAGS set, even to "", they are left out.
QUICK_TO_COMPILE = ["--xla_backend_optimization_level=1"]
QUICK_TO_COMPILE += ["--xla_cpu_use_fusion_emitters=false"] * (jax.__version_info__ < (0, 11))
IS_HURRIED = os.environ.setdefault("XLA_FLAGS", " ".join(QUICK_TO_COMPILE)) == " ".join(QUICK_TO_COMPILE)
# These spend their time running programs. The others are quickest with no optimisation at all.
RUN_LONG = (
    "large",
    "accelerators",
    "checkpoints",
    "data",
    "hmm",
    "chain",
    "many",
    "programs",
    "sampled",
    "selection",
    "minibatches",
)

# Tracing makes many objects, and records where each operation came from.
gc.set_threshold(100_000, 50, 100)
jax.config.update("jax_traceback_in_locations_limit", 0)
jax.config.update("jax_include_full_tracebacks_in_locations", False)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True, scope="module")
def _own_compiled_programs(request):
    """Each compiled program holds memory maps, and a process has a limited number."""
    runs_long = request.path.stem.removeprefix("test_").startswith(RUN_LONG)
    jax.config.update("jax_disable_most_optimizations", IS_HURRIED and not runs_long)
    yield
    jax.clear_caches()
    gc.collect()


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
