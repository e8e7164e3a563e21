"""The array types that every package shares."""

import numpy as np
from numpy.typing import NDArray

Float32Array = NDArray[np.float32]
