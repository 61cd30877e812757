"""jaxest beside the fastest peer that reaches its optimum, for one case and size."""

from dataclasses import dataclass

import numpy as np

from sweeping.case import OURS, Case
from sweeping.records import CAPPED, FAILED, Record, Records

CONVERGED = {"ok", "boundary"}


def shortfall(case: Case, record: Record, other: Record) -> float:
    """How far the record's score is below the other's; 0 within the case's slack and rounding."""
    if record.score is None or other.score is None:
        return 0.0
    gap = other.score - record.score if np.isfinite(record.score) else np.inf
    return gap if gap > case.slack + 1e-9 * abs(other.score) else 0.0


def reaching(case: Case, ours: Record | None, peers: list[Record]) -> list[Record]:
    return [peer for peer in peers if peer.finished and not (ours and shortfall(case, peer, ours))]


def peer_records(case: Case, rows: int, records: Records) -> list[Record]:
    return [records[key] for side in case.peers if (key := (case.name, rows, side)) in records]


def duration(seconds: float) -> str:
    """Two or three figures."""
    value, unit = (seconds, "s") if seconds >= 0.9995 else (1e3 * seconds, "ms")
    return f"{value:.{3 if value >= 99.5 else 2}g} {unit}"


def times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 9.95 else f"{ratio:.2g}x"


@dataclass(frozen=True)
class Comparison:
    case: Case
    ours: Record
    peers: list[Record]

    @property
    def peer(self) -> Record | None:
        """If none reaches the optimum, the fastest of those that fall short or were stopped."""
        ran = [peer for peer in self.peers if peer.status != FAILED]
        return min(reaching(self.case, self.ours, ran) or ran, key=lambda peer: peer.warm_s, default=None)

    @property
    def ratio(self) -> float | None:
        """The peer's warm time over jaxest's, so that above 1 jaxest is ahead."""
        if self.peer is None or self.ours.status == FAILED or self.ours.status == self.peer.status == CAPPED:
            return None
        return self.peer.warm_s / self.ours.warm_s

    @property
    def bound(self) -> str:
        """How the true ratio stands to `ratio`."""
        return "< " if self.ours.status == CAPPED else "> " if self.peer and self.peer.status == CAPPED else ""

    @property
    def cold_ratio(self) -> float | None:
        """Against the peer whose whole process is quickest."""
        theirs = [peer.cold_s for peer in reaching(self.case, self.ours, self.peers) or self.peers if peer.cold_s]
        return min(theirs) / self.ours.cold_s if theirs and self.ours.cold_s else None

    def faults(self) -> list[str]:
        """Whatever makes the ratio unsafe to quote."""
        found = [f"{record.side} failed" for record in (self.ours, *self.peers) if record.status == FAILED]
        if self.ours.finished and not set(self.ours.status.split()) <= CONVERGED:
            found.append(f"jaxest's status is {self.ours.status}")
        for peer in self.peers:
            if gap := shortfall(self.case, self.ours, peer):
                found.append(f"jaxest's optimum is worse than {peer.side}'s by {gap:.3g}")
            if self.ours.finished and peer.finished and not self._agrees(peer):
                found.append(f"jaxest's result differs from {peer.side}'s")
        return found

    def remarks(self) -> list[str]:
        gap = self.peer and shortfall(self.case, self.peer, self.ours)
        short = [f"{self.peer.side} is short by {gap:.3g}"] if gap else []
        return short + [f"programs compiled after the first call: {self.ours.recompiled}"] * bool(self.ours.recompiled)

    def _agrees(self, peer: Record) -> bool:
        ours, theirs = np.array(self.ours.values), np.array(peer.values)
        allowed = self.case.rtol * np.abs(theirs).max(initial=0)
        return ours.shape == theirs.shape and bool(np.all(np.abs(ours - theirs) <= allowed))


def compare(case: Case, rows: int, records: Records) -> Comparison | None:
    ours = records.get((case.name, rows, OURS))
    return ours and Comparison(case, ours, peer_records(case, rows, records))


def warm_time(record: Record | None) -> str:
    if record is None or record.status == FAILED:
        return "failed" if record else "not run"
    return ("> " if record.status == CAPPED else "") + duration(record.warm_s)
