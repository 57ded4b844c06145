"""Online learning: one row at a time, in memory that does not grow with the rows."""

from margrave.solvers.online.learner import Learner, slots_of, state_bytes
from margrave.solvers.online.settings import Settings
from margrave.solvers.online.tile import BY_LANE

__all__ = ["BY_LANE", "Learner", "Settings", "slots_of", "state_bytes"]
