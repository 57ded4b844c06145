"""What calibration has measured: for each peer setting, a ladder of tolerances."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from .cases import QUALITY, Case
from .settings import Setting

# A setting drops out of the race at this multiple of the quickest time that reached the quality.
CLEARLY_SLOWER = 1.6


class Rung(NamedTuple):
    tol: float
    objective: float | None  # None if the fit was cut short
    seconds: float
    disturbed: bool  # whether other programs were using the processor


@dataclass
class Race:
    """All that is known about one case."""

    reference: float | None = None  # the objective of a tight run
    gap: float | None = None  # Margrave's certificate for it
    ladders: dict[str, list[Rung]] = field(default_factory=dict)

    @property
    def optimum(self) -> float:
        found = [rung.objective for ladder in self.ladders.values() for rung in ladder]
        return min(filter(None, [self.reference, *found]), default=math.inf)

    @property
    def certified(self) -> bool:
        """Whether the optimum is known to a tenth of the quality asked for."""
        return self.gap is not None and self.gap <= QUALITY / 10

    def excess(self, objective: float | None) -> float:
        return math.inf if objective is None else objective / self.optimum - 1

    def ladder(self, setting: Setting) -> list[Rung]:
        return self.ladders.get(str(setting), [])

    def record(self, setting: Setting, rung: Rung) -> None:
        """Add a rung. Noise only adds time, so a finished fit gives way only to a quicker one."""
        rungs = {old.tol: old for old in self.ladder(setting)}
        old = rungs.get(rung.tol)
        if old and old.objective and (rung.objective is None or rung.seconds > old.seconds):
            rung = old._replace(disturbed=old.disturbed and rung.disturbed)
        rungs[rung.tol] = rung
        self.ladders[str(setting)] = [rungs[tol] for tol in sorted(rungs, reverse=True)]

    def qualifying(self, setting: Setting) -> Rung | None:
        """The loosest rung that reaches the quality."""
        return next((r for r in self.ladder(setting) if self.excess(r.objective) <= QUALITY), None)

    def deciding(self, setting: Setting, limit: float) -> Rung | None:
        """The rung whose time gave the setting its place, or put it out of the race."""
        slow = (r for r in self.ladder(setting) if r.objective is None or r.seconds >= limit)
        return self.qualifying(setting) or next(slow, None)

    def standings(self, entrants: list[Setting]) -> list[tuple[Setting, Rung]]:
        """The settings that reached the quality, quickest first."""
        found = [(s, rung) for s in entrants if (rung := self.qualifying(s))]
        return sorted(found, key=lambda entry: entry[1].seconds)

    def limit(self, entrants: list[Setting], cap: float) -> float:
        """How long a fit may run and still matter."""
        return min([cap, *(CLEARLY_SLOWER * rung.seconds for _, rung in self.standings(entrants))])

    def next_tolerance(self, setting: Setting, limit: float) -> float | None:
        """The tolerance to try next, or None when this setting's search is over.

        The search goes down until a fit reaches the quality or runs out of time, then bisects.
        """
        first, tightest = setting.tolerances
        miss = None
        for rung in self.ladder(setting):
            if rung.objective is None and rung.seconds < 0.9 * limit:
                return rung.tol  # cut short by a time that no longer stands
            if rung.objective is None or self.excess(rung.objective) <= QUALITY:
                # Beyond a fit that timed out, only a near miss can hide a winner.
                hopeful = miss and (rung.objective or self.excess(miss.objective) < 4 * QUALITY)
                ratio = 1.4 if rung.objective else 2
                if hopeful and miss.tol / rung.tol > ratio:
                    return _round(math.sqrt(miss.tol * rung.tol))
                if miss is None and rung.objective and rung.tol < 100 * first:
                    return _round(3 * rung.tol)
                return None
            if rung.seconds >= limit or rung.objective == math.inf:
                return None
            miss = rung
        if miss is None:
            return first
        step = 10 if self.excess(miss.objective) > 20 * QUALITY else 3.2
        return max(tightest, _round(miss.tol / step)) if miss.tol > tightest else None

    def time_denied(self, entrants: list[Setting]) -> float | None:
        """Where nobody reached the quality: the seconds that were not enough."""
        rungs = [rung for setting in entrants for rung in self.ladder(setting)]
        cut_short = [rung.seconds for rung in rungs if rung.objective is None]
        return min(cut_short, default=max((rung.seconds for rung in rungs), default=None))

    def unfinished(self, entrants: list[Setting], cap: float) -> list[Setting]:
        limit = self.limit(entrants, cap)
        return [setting for setting in entrants if self.next_tolerance(setting, limit)]


class Calibration:
    """The races of all cases, kept in one JSON file."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "calibration.json"
        self.races: dict[str, Race] = {}
        saved = json.loads(self.path.read_text()) if self.path.exists() else {}
        for name, race in saved.items():
            ladders = {key: [Rung(*r) for r in rungs] for key, rungs in race["ladders"].items()}
            self.races[name] = Race(race["reference"], race["gap"], ladders)

    def __getitem__(self, case: Case) -> Race:
        return self.races.setdefault(str(case), Race())

    def save(self) -> None:
        partial = self.path.with_suffix(".part")
        partial.write_text(json.dumps({name: vars(race) for name, race in self.races.items()}))
        partial.replace(self.path)


def _round(tol: float) -> float:
    return float(f"{tol:.2g}")
