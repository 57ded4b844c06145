"""Race the peers to find each setting's loosest tolerance that reaches the quality."""

from dataclasses import dataclass

from .arena import Arena
from .cases import CASES, Case
from .ladders import Calibration, Rung
from .settings import LIBLINEAR_COMMAND, OUTSIDERS, Setting, settings
from .timing import Bystanders
from .workspace import log

REFERENCE_GAP = 1e-5
SHORTLISTED = ("wordnet", "binary-518k", "fashion-mnist")


def shortlist(calibration: Calibration, case: Case, entrants: list[Setting]) -> list[Setting]:
    """Without the solvers that seldom win. Where fits are slow, only LIBLINEAR's own solvers and
    the two quickest settings on each cheaper set of the same kind.
    """
    entrants = [setting for setting in entrants if setting.solver not in OUTSIDERS]
    if case.C == 1 and case.dataset not in SHORTLISTED and case.suite != "shapes":
        return entrants
    kin = (
        other
        for other in CASES
        if (other.loss, other.C, other.wide) == (case.loss, 1, case.wide)
        and other.dataset not in SHORTLISTED
    )
    leaders = {
        _kind(setting)
        for other in kin
        for setting, _ in calibration[other].standings(settings(other))[:2]
    }
    own = "liblinear", "liblinear-multicore", LIBLINEAR_COMMAND
    return [setting for setting in entrants if setting.peer in own or _kind(setting) in leaders]


def _kind(setting: Setting) -> tuple[str, str]:
    return setting.peer, setting.solver


@dataclass
class Calibrator:
    calibration: Calibration
    cap: float  # the seconds that no peer's fit may exceed
    quick: bool  # race only the `shortlist`
    recheck: bool  # time again what was timed on a busy machine
    reference: str  # the program whose tight run gives the optimum

    def calibrate(self, arena: Arena, case: Case, entrants: list[Setting]) -> None:
        race = self.calibration[case]
        self._find_optimum(arena, case)
        if race.reference is None:
            log(f"{case}: no optimum within {self.cap:g} s, skipped")
            return
        entrants = shortlist(self.calibration, case, entrants) if self.quick else entrants
        if self.recheck:
            leaders = [setting for setting, _ in race.standings(entrants)]
            for setting in dict.fromkeys(leaders + entrants):
                limit = race.limit(entrants, self.cap)
                if (rung := race.deciding(setting, limit)) and rung.disturbed:
                    self._measure(arena, case, setting, rung.tol, limit)
        while waiting := race.unfinished(entrants, self.cap):
            limit = race.limit(entrants, self.cap)
            self._measure(arena, case, waiting[0], race.next_tolerance(waiting[0], limit), limit)

    def _find_optimum(self, arena: Arena, case: Case) -> None:
        race = self.calibration[case]
        if self.reference == "margrave" and not race.certified:
            fit, race.gap = arena.fit_margrave(case, tol=REFERENCE_GAP)
            log(f"{case}: optimum {fit.objective:.8g}, gap {race.gap:.1e}, {fit.seconds:.2f} s")
        elif race.reference is None:
            setting = next(s for s in settings(case) if s.peer == "liblinear")
            tol = 1e-2 if setting.solver == "dual" else 1e-5
            fit = arena.fit_peer(case, setting, tol, self.cap)
        else:
            return
        race.reference = min(filter(None, [race.reference, fit.objective]), default=None)
        self.calibration.save()

    def _measure(
        self, arena: Arena, case: Case, setting: Setting, tol: float, limit: float
    ) -> None:
        race, others = self.calibration[case], Bystanders()
        fit = arena.fit_peer(case, setting, tol, limit)
        race.record(setting, Rung(tol, fit.objective, fit.seconds, others.disturbed()))
        self.calibration.save()
        outcome = f"{race.excess(fit.objective):+.3%}" if fit.objective else "cut short"
        log(f"{case}: {setting} tol={tol:g}: {outcome}, {fit.seconds:.3f} s")
