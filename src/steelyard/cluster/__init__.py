"""Samples, replicates and areas on a Dask cluster."""

from importlib.util import find_spec

from ..errors import InputError

if not find_spec("distributed"):
    raise InputError("This needs Dask. Install Steelyard with its extra: pip install '.[dask]'.")
