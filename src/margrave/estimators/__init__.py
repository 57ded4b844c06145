"""scikit-learn estimators over `margrave.train`. Nothing else imports scikit-learn."""

from importlib.util import find_spec

if not find_spec("sklearn"):
    raise ModuleNotFoundError(
        "Margrave's estimators need scikit-learn: pip install 'margrave[sklearn]'", name="sklearn"
    )
