"""Names for the kinds of array that the package passes around."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]

Limit: TypeAlias = Floats | float
"""One limit for all rows, or a column with one for each."""

Sparse: TypeAlias = Any
"""A SciPy CSR array."""

Values: TypeAlias = Any
"""A two-dimensional NumPy array or a SciPy CSR array."""
