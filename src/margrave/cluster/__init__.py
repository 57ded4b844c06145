"""Running work on the workers of a Dask cluster. Nothing else imports Dask."""

from importlib.util import find_spec

from margrave.errors import OptionError

if not find_spec("distributed"):
    raise OptionError("a cluster needs Margrave's extra `cluster`: pip install dask distributed")
