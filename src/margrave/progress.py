"""How a long job tells its caller where it is."""

from collections.abc import Callable, Sequence
from typing import Any

# Gives some lanes' weights [features, those lanes and maybe more], and their biases.
LaneWeights = Callable[[], tuple[Any, Any]]


class Progress:
    """Ignores every report; subclass it to show them. Any thread may call, and often."""

    watched: Sequence[int] = ()  # passes that a sampled solver, which has none, should mark

    def loaded(self, positions: Any) -> None:
        """The rows are ready. The weights of the model's ids will be at these features."""

    def passed(self, lanes: Any, passes: Any, weights: LaneWeights | None) -> None:
        """Lanes that learn together have made so many passes, or without `weights` have stopped."""

    def reading(self, done: int, total: int | None) -> None:
        """`done` bytes of input have been read, of `total` if that is known."""

    def learning(self, passes: int, rows: int, loss: float) -> None:
        """The online solver's pass, the rows of all passes, and this pass's progressive loss."""

    def sampling(self, done: int, total: int) -> None:
        """A sampled solver has taken `done` of its iterations, on average over the classes."""

    def training(self, passes: int, gap: float, finished: int, lanes: int, rows: float) -> None:
        """The most passes made for any class, the worst gap, and the classes finished.

        `rows` have been visited so far, on average over the classes.
        """
