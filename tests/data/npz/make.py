"""Writes the archives that tests/npz.rs reads. Run it in this folder."""

import numpy as np

arrays = {
    "mask": np.array([True, False]),
    "half": np.array([1.5, -2], np.float16),
    "scalar": np.int64(-7),
    "empty": np.zeros((0, 3), np.float32),
    "fortran": np.asfortranarray(np.arange(12, dtype=np.int16).reshape(2, 3, 2)),
    "/layer/größe:0": np.array([1, 258], ">u4"),
}
np.savez("plain.npz", **arrays)
np.savez_compressed("compressed.npz", **arrays)
np.savez("double.npz", wide=np.zeros(1))
