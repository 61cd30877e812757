"""The sweep's CSV as Markdown, on standard output, and as a chart."""

import argparse
from pathlib import Path

from sweeping import CASES, records
from sweeping.case import Case
from sweeping.chart import draw_chart
from sweeping.comparison import Comparison, compare, duration, times, warm_time

Results = dict[str, dict[int, Comparison]]  # by case, then by rows
WORST = 10
CHART = Path(__file__).parents[1] / "docs" / "images" / "sweep.png"

KEY = """\
A ratio is the peer's time over jaxest's, so above 1x jaxest is ahead; bold marks where it is not. Times are warm,
jaxest's first. A peer that gives only estimates is timed with its log-likelihood, and in brackets without. ">" marks a
call that was stopped, and a letter a size that is left out, for the reason below. Cold is jaxest's whole process at
the smallest size, and its ratio to the quickest peer's. Peak memory is that of each process, data included, at the
largest size that jaxest finished. Optima are compared by log-likelihood, and NUTS by log effective sample size.
Where every peer was stopped, there is no optimum to compare."""


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))


def ratio_cell(result: Comparison) -> str:
    if result.ratio is None:
        return ""
    text = result.bound + times(result.ratio)
    return f"**{text}**" if result.ratio < 1 else text


def times_cell(result: Comparison) -> str:
    bare = f" ({duration(result.peer.bare_s)})" if result.peer and result.peer.bare_s else ""
    return f"{warm_time(result.ours)} / {warm_time(result.peer)}{bare}"


def cold_cell(smallest: Comparison) -> str:
    return f"{duration(smallest.ours.cold_s)}, {times(smallest.cold_ratio)}" if smallest.cold_ratio else ""


def memory_cell(by_rows: dict[int, Comparison]) -> str:
    """A peer that was stopped has no peak."""
    finished = [result for result in by_rows.values() if result.ours.finished]
    if not finished:
        return ""
    ours, peer = finished[-1].ours, finished[-1].peer
    return f"{ours.peak_mb:,} / " + (f"{peer.peak_mb:,}" if peer and peer.finished else "?")


def case_row(case: Case, by_rows: dict[int, Comparison], sizes: list[int], marks: dict[str, str]) -> list[str]:
    peers = dict.fromkeys(result.peer.side for result in by_rows.values() if result.peer)
    cells = [case.name, ", ".join(peers)]
    for rows in sizes:
        if rows in by_rows:
            cells += [ratio_cell(by_rows[rows]), times_cell(by_rows[rows])]
        else:
            cells += [marks[case.why_no_more] if rows > case.most_rows else "", ""]
    return [*cells, cold_cell(by_rows[min(by_rows)]), memory_cell(by_rows)]


def main_table(results: Results, sizes: list[int]) -> str:
    reasons = dict.fromkeys(CASES[name].why_no_more for name in results if CASES[name].most_rows < sizes[-1])
    marks = {reason: f"({chr(ord('a') + index)})" for index, reason in enumerate(reasons)}
    header = ["Case", "Fastest peer", *(cell for rows in sizes for cell in (f"{rows:,} rows", "times"))]
    body = [case_row(CASES[name], by_rows, sizes, marks) for name, by_rows in results.items()]
    left_out = "\n".join(f"- {mark} Left out: {reason}." for reason, mark in marks.items())
    return f"{table([*header, 'Cold', 'Peak MB'], body)}\n\n{left_out}".strip()


def worst_table(each: list[Comparison], count: int) -> str:
    worst = sorted((result for result in each if result.ratio), key=lambda result: result.ratio)[:count]
    rows = [[r.case.name, f"{r.ours.rows:,}", ratio_cell(r), times_cell(r), r.peer.side] for r in worst]
    return table(["Lowest ratios", "Rows", "Ratio", "Times", "Peer"], rows)


def notes(each: list[Comparison]) -> str:
    noted = ((result, [*(f"**{fault}**" for fault in result.faults()), *result.remarks()]) for result in each)
    return "\n".join(f"- {r.case.name}, {r.ours.rows:,} rows: {'; '.join(own)}." for r, own in noted if own)


def load(path: Path) -> Results:
    known = records.read(path)
    sizes = sorted({rows for _, rows, _ in known})
    every = {name: {rows: compare(case, rows, known) for rows in sizes} for name, case in CASES.items()}
    return {name: own for name in every if (own := {rows: result for rows, result in every[name].items() if result})}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--csv", type=Path, default=records.DEFAULT_PATH, help="default: build/sweep.csv")
    parser.add_argument("--chart", type=Path, default=CHART, help="default: docs/images/sweep.png")
    parser.add_argument("--worst", type=int, default=WORST, help="how many of the lowest ratios to list first")
    args = parser.parse_args()
    if not (results := load(args.csv)):
        parser.error(f"{args.csv} has no results; run sweep.py first")
    each = [result for by_rows in results.values() for result in by_rows.values()]
    sizes = sorted({result.ours.rows for result in each})
    print(*filter(None, [KEY, worst_table(each, args.worst), main_table(results, sizes), notes(each)]), sep="\n\n")
    draw_chart(results, sizes, args.chart)


if __name__ == "__main__":
    main()
