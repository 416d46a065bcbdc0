"""Names for the array types that pass between modules."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]
type Seeds = NDArray[np.uint64]
