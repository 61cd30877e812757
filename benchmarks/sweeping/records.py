"""The sweep's CSV: a record for each case, size and side."""

import csv
import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

DEFAULT_PATH = Path(__file__).parents[2] / "build" / "sweep.csv"
CAPPED, FAILED = "capped", "failed"
TEXT = ("case", "side", "status")


@dataclass(frozen=True)
class Record:
    case: str
    rows: int
    side: str
    status: str  # the fit's own, or CAPPED or FAILED
    warm_s: float | None = None  # if capped, the limit that a call ran past
    bare_s: float | None = None  # without the log-likelihood, for a peer that gives only estimates
    first_s: float | None = None  # the first call at this size, with any compiling
    cold_s: float | None = None  # from the start of the process to its first result; only at its first size
    peak_mb: float | None = None
    recompiled: int | None = None  # programs compiled for the same rows again, or a few more; None if not tried
    score: float | None = None
    values: list[float] = field(default_factory=list)

    @property
    def finished(self) -> bool:
        return self.status not in (CAPPED, FAILED)


Records = dict[tuple[str, int, str], Record]


def add(records: Records, record: Record) -> None:
    records[record.case, record.rows, record.side] = record


def read(path: Path) -> Records:
    records: Records = {}
    for row in csv.DictReader(path.read_text().splitlines() if path.exists() else []):
        add(records, Record(**{name: cell if name in TEXT else json.loads(cell) for name, cell in row.items() if cell}))
    return records


def write(path: Path, records: Records) -> None:
    """By way of another file, so that an interrupted run loses nothing."""
    path.parent.mkdir(exist_ok=True)
    draft = path.with_suffix(".draft")
    with draft.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(column.name for column in fields(Record))
        for key in sorted(records):
            cells = asdict(records[key]).items()
            writer.writerow(cell if name in TEXT or cell is None else json.dumps(cell) for name, cell in cells)
    draft.replace(path)
