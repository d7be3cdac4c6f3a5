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
wide = np.asfortranarray([[0.1, 2], [np.inf, 1e-300]], ">f8")
np.savez("double.npz", wide=wide, unsigned=np.uint64(2**63 - 1))
np.savez("huge.npz", wide=[1e39])
