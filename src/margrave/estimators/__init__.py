"""scikit-learn estimators over `margrave.train`. Nothing else imports scikit-learn."""

from importlib.util import find_spec

if not find_spec("sklearn"):
    raise ModuleNotFoundError(
        "the estimators need Margrave's extra `sklearn`: pip install scikit-learn", name="sklearn"
    )
