"""The page of `margrave evaluate`."""

from collections.abc import Mapping, Sequence

from margrave.metrics import Evaluation


def evaluation_page(
    model: str, data: str, result: Evaluation, confusion: Mapping[tuple[str, str], int],
    reliability: Sequence[tuple[float, float, int]] = (), facts: Mapping[str, str] | None = None,
) -> str:  # fmt: skip
    """`confusion` has the rows of each (true, predicted) pair of class names that occurs.

    `reliability` has, for each bin of the predicted class's probability: its mean, the share of
    rows that were right, and the rows. `facts`, such as {"Log loss": "0.412"}, are shown beside
    the result's rows, accuracy, macro-F1 and AUC.
    """
    raise NotImplementedError
