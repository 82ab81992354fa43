"""Arrays in scratch files, so that memory does not grow with the number of documents."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


def allocate_array(path: Path, length: int, dtype: type) -> NDArray:
    """Return `length` zeros, of which there is at least one."""
    with path.open("wb") as file:
        # A write to a sparse mapping raises SIGBUS on a full disk. Reserving the blocks raises OSError.
        os.posix_fallocate(file.fileno(), 0, length * np.dtype(dtype).itemsize)
    return np.asarray(np.memmap(path, dtype, "r+"))
