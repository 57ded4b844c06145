"""How a long job tells its caller where it is."""


class Progress:
    """Ignores every report; subclass it to show them. Any thread may call, and often."""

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
