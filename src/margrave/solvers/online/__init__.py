"""Online learning: one row at a time, in memory that does not grow with the rows."""

from margrave.solvers.online.learner import Learner, bytes_per_feature, lane_count, slots_of
from margrave.solvers.online.settings import Settings

__all__ = ["Learner", "Settings", "bytes_per_feature", "lane_count", "slots_of"]
