"""Training and scoring on a Dask cluster. See docs/cluster.md."""

from importlib.util import find_spec

from margrave.errors import OptionError

if not find_spec("distributed"):
    raise OptionError("a cluster needs Dask: pip install 'margrave[cluster]'")
