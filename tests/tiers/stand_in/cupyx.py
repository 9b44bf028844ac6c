"""The part of cupyx that the package, anndata and Dask touch, over SciPy. See cupy.py."""

from contextlib import nullcontext

import cupy
import numpy as np
import scipy.sparse as host

empty_pinned = np.empty


def errstate(*, linalg):
    return nullcontext()


class spmatrix:
    ndim = 2

    def __init__(self, values, shape=None, dtype=None):
        if isinstance(values, tuple) and len(values) == 3:
            values = tuple(array.get() for array in values)
        self._hold(self._kind(values, shape=shape, dtype=dtype))

    def _hold(self, X):
        self.data, self.indices, self.indptr = map(cupy.array, (X.data, X.indices, X.indptr))
        self.shape, self.dtype, self.format = X.shape, X.dtype, X.format
        self.has_canonical_format = X.has_canonical_format

    def get(self):
        return self._kind((self.data.get(), self.indices.get(), self.indptr.get()), shape=self.shape)

    def sum_duplicates(self):
        self._hold(self._kind(self.get().tocoo()))

    def copy(self):
        return type(self)(self.get())

    def astype(self, dtype):
        return type(self)(self.get(), dtype=dtype)

    def tocsr(self):
        return csr_matrix(self.get())

    def tocsc(self):
        return csc_matrix(self.get())

    def __getitem__(self, key):
        return type(self)(self.get()[key])


class csr_matrix(spmatrix):
    _kind = host.csr_matrix


class csc_matrix(spmatrix):
    _kind = host.csc_matrix


def _stack(join):
    return lambda blocks, format=None: type(blocks[0])(join([block.get() for block in blocks]))


scipy = cupy.submodule("cupyx.scipy")
scipy.sparse = cupy.submodule(
    "cupyx.scipy.sparse",
    spmatrix=spmatrix,
    csr_matrix=csr_matrix,
    csc_matrix=csc_matrix,
    coo_matrix=type("coo_matrix", (spmatrix,), {}),
    issparse=lambda X: isinstance(X, spmatrix),
    hstack=_stack(host.hstack),
    vstack=_stack(host.vstack),
)
