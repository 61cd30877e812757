"""Every kind of job at three sizes, beside the fastest peer that does it: warm, cold and peak memory.

Each side of each case runs in a new process, through the sizes from the smallest up. Cold is that process's time to
its first result. A ratio is the peer's time over jaxest's, so above 1x jaxest is ahead. Results are merged into a CSV,
from which sweep_report.py makes a table and a chart. The exit status is 1 if a side failed or the results disagree.
"""

import argparse
import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

from sweeping import CASES, records
from sweeping.case import MEDIUM, OURS, SIZES, Case
from sweeping.comparison import Comparison, compare, duration, peer_records, reaching, times, warm_time
from sweeping.records import CAPPED, FAILED, Record, Records

LEAST_PATIENCE = 2.0  # seconds


def call_limit(case: Case, side: str, rows: int, known: Records, args: argparse.Namespace) -> float:
    """On large data a peer is stopped once it has clearly lost, to jaxest or to a peer that ran before it."""
    ours = known.get((case.name, rows, OURS))
    if side == OURS or rows <= MEDIUM or not (ours and ours.finished):
        return args.cap
    earlier = list(case.peers)[: list(case.peers).index(side)]
    rivals = [peer.warm_s for peer in reaching(case, ours, peer_records(case, rows, known)) if peer.side in earlier]
    return min(args.cap, max(LEAST_PATIENCE, args.lead * ours.warm_s), *(1.2 * seconds + 0.1 for seconds in rivals))


def run_side(case: Case, side: str, limits: list[tuple[int, float]], cap: float) -> list[Record]:
    order = {"case": case.name, "side": side, "limits": limits, "cap": cap, "launched": time.time()}
    command = [sys.executable, str(Path(__file__).with_name("sweep_side.py")), json.dumps(order)]
    process = subprocess.run(command, capture_output=True, text=True)
    lines = [line for line in process.stdout.splitlines() if line.startswith('{"status"')]
    done = [Record(case.name, rows, side, **json.loads(line)) for (rows, _), line in zip(limits, lines, strict=False)]
    left = limits[len(done) :]
    if left and process.returncode == -signal.SIGALRM:
        return done + [Record(case.name, rows, side, CAPPED, round(left[0][1], 3)) for rows, _ in left]
    if left:
        print(f"{case.name}: {side} ended with status {process.returncode}\n{process.stderr[-2000:]}", file=sys.stderr)
    return done + [Record(case.name, rows, side, FAILED) for rows, _ in left]


def describe(result: Comparison) -> str:
    ours, peer = result.ours, result.peer
    ratio = result.bound + times(result.ratio) if result.ratio else ""
    line = f"  {ours.rows:>9,} {ratio:>8}  {warm_time(ours):>9} against {warm_time(peer):>9}"
    details = [peer and peer.side, peer and peer.bare_s and f"bare {duration(peer.bare_s)}"]
    details.append(result.cold_ratio and f"cold {duration(ours.cold_s)}, {times(result.cold_ratio)}")
    details.append(ours.peak_mb and f"{ours.peak_mb:,} MB")
    details += [*result.remarks(), *(f"FAULT: {fault}" for fault in result.faults())]
    return f"{line}  {'; '.join(filter(None, details))}"


def run_case(case: Case, sizes: list[int], args: argparse.Namespace) -> list[Comparison]:
    known = records.read(args.csv)
    for side in case.sides:
        if args.side in ("both", OURS if side == OURS else "peers"):
            limits = [(rows, call_limit(case, side, rows, known, args)) for rows in sizes]
            for record in run_side(case, side, limits, args.cap):
                records.add(known, record)
    records.write(args.csv, known)
    return [result for rows in sizes if (result := compare(case, rows, known))]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", type=re.compile, default="", metavar="REGEX", help="searched for in the cases' names")
    parser.add_argument("--rows", type=int, nargs="+", default=SIZES, help="default: %(default)s")
    parser.add_argument(
        "--side", choices=["both", OURS, "peers"], default="both", help="the other side keeps its stored figures"
    )
    parser.add_argument("--cap", type=float, default=30, help="most seconds for one call; default: %(default)s")
    parser.add_argument(
        "--lead",
        type=float,
        default=3,
        help=f"above {MEDIUM:,} rows, stop a peer at this many times jaxest's time; default: %(default)s",
    )
    parser.add_argument("--csv", type=Path, default=records.DEFAULT_PATH, help="default: build/sweep.csv")
    parser.add_argument("--list", action="store_true", help="print the cases and their peers, and run nothing")
    args = parser.parse_args()
    if min(args.cap, args.lead, *args.rows) <= 0:
        parser.error("--rows, --cap and --lead must be positive")
    if not any(map(args.only.search, CASES)):
        parser.error(f"no case matches {args.only.pattern!r}; --list names them")
    return args


def main() -> None:
    args, began, faulty = parse_arguments(), time.perf_counter(), []
    for case in (CASES[name] for name in filter(args.only.search, CASES)):
        if args.list:
            print(f"{case.name}  ({', '.join(case.peers)})")
        elif sizes := sorted({rows for rows in args.rows if rows <= case.most_rows}):
            started = time.perf_counter()
            results = run_case(case, sizes, args)
            heading = f"{case.name}  ({time.perf_counter() - started:.0f} s of {time.perf_counter() - began:.0f})"
            print(heading, *map(describe, results), sep="\n", flush=True)
            faulty += [case.name] * any(result.faults() for result in results)
    if faulty:
        sys.exit("Faults in: " + "; ".join(faulty))


if __name__ == "__main__":
    main()
