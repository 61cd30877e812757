"""One side of one case of the sweep, in a process of its own. It prints a line of JSON as each size is done.

An alarm, left unhandled, ends the process when a call runs past its limit, even inside compiled code.
"""

import json
import logging
import resource
import signal
import sys
import time
import warnings

import numpy as np
from sweeping import CASES
from sweeping.case import MEDIUM, OURS, Case, Job

# Memory that a process touches for the first time can make one large call several times as slow.
REPEATS, ENOUGH_SECONDS, FEWEST_REPEATS, MOST_SECONDS = 25, 0.25, 3, 1.0
MAXRSS_PER_MB = 1e6 if sys.platform == "darwin" else 1e6 / 1024


def limit_to(seconds: float) -> None:
    signal.setitimer(signal.ITIMER_REAL, seconds)


def run_once(job: Job, limit: float) -> tuple[float, float, object]:
    """The seconds in all, the seconds of the call alone, and its result."""
    limit_to(limit)
    started = time.perf_counter()
    result = job.call()
    called = time.perf_counter()
    if job.bare:
        job.answer(result)
    return time.perf_counter() - started, called - started, result


def watch_compiling() -> list[str]:
    """A list that grows by one with each program that JAX compiles."""
    import jax.monitoring

    compiled: list[str] = []

    def listen(event: str, seconds: float, **_: object) -> None:
        if event.endswith("backend_compile_duration"):
            compiled.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    return compiled


def measure(case: Case, side: str, rows: int, limit: float, cap: float, launched: float | None) -> dict:
    """`launched` is when the process started, if this is its first size."""
    limit_to(cap)
    job = case.sides[side](case.data(rows))
    compiles = "jax" in sys.modules or side == OURS
    warms_up = compiles or launched is not None
    first, bare, result = run_once(job, cap if warms_up else limit)
    cold = launched and round(time.time() - launched, 3)
    compiled = watch_compiling() if side == OURS else []
    runs = [] if warms_up else [(first, bare)]
    while len(runs) < REPEATS and sum(whole for whole, _ in runs) < (
        ENOUGH_SECONDS if len(runs) >= FEWEST_REPEATS else MOST_SECONDS
    ):
        del result  # or two would count towards the peak
        *seconds, result = run_once(job, limit)
        runs.append(seconds)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / MAXRSS_PER_MB
    warm, bare = np.min(runs, axis=0)
    limit_to(cap)
    answer = job.answer(result)
    tries_nearby = side == OURS and rows <= MEDIUM and warm < 1
    if tries_nearby:
        case.ours(case.data(rows + rows // 30)).call()
    return {
        "status": answer.status,
        "warm_s": float(f"{warm:.4g}"),
        "bare_s": float(f"{bare:.4g}") if job.bare else None,
        "first_s": float(f"{first:.4g}"),
        "cold_s": cold,
        "peak_mb": round(peak),
        "recompiled": len(compiled) if tries_nearby or compiled else None,
        "score": None if answer.score is None else float(answer.score),
        "values": [float(f"{value:.12g}") for value in answer.values],
    }


def main(case: str, side: str, limits: list[tuple[int, float]], cap: float, launched: float) -> None:
    warnings.simplefilter("ignore")  # statuses and optima are compared instead
    logging.disable(logging.WARNING)
    for index, (rows, limit) in enumerate(limits):
        print(json.dumps(measure(CASES[case], side, rows, limit, cap, None if index else launched)), flush=True)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
