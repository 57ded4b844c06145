"""The errors that users can mend. Each message is one sentence that names the cause."""


class MargraveError(Exception):
    """Base class; the command line prints these without a traceback."""


class DataError(MargraveError, ValueError):
    """The data cannot be read or does not suit the job."""


class StreamError(DataError):
    """A stream that cannot be read again went bad. `model` holds what was learned before."""

    def __init__(self, message: str, model: object = None) -> None:
        super().__init__(message)
        self.model = model


class ModelError(MargraveError, ValueError):
    """A model file is damaged, too new, or cannot do what was asked."""


class OptionError(MargraveError, ValueError):
    """An option has a value that cannot work."""


class ClusterError(MargraveError):
    """A cluster cannot be reached, or is not fit to do the work."""


class ConvergenceWarning(UserWarning):
    """Training stopped before every class reached the tolerance."""
