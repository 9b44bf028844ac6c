"""cuBLAS, cuSOLVER, cuSPARSE and Thrust, answered by NumPy and SciPy. The arguments are NVIDIA's own."""

import ctypes
import re
import sys
from types import ModuleType

import numpy as np
from scipy.linalg import lapack

DTYPES = {0: np.float32, 1: np.float64}  # by cudaDataType
CONSTANTS = {
    "CUBLAS_FILL_MODE_UPPER": 1,
    "CUBLAS_OP_T": 1,
    "CUBLAS_OP_C": 2,
}  # the others in use are 0, or unread


def matrix(pointer, rows, columns, leading, dtype=np.float64):
    """The column-major matrix at a pointer."""
    assert leading >= max(1, rows), "CUBLAS_STATUS_INVALID_VALUE"
    size = np.dtype(dtype).itemsize
    memory = (ctypes.c_char * ((leading * (columns - 1) + rows) * size)).from_address(pointer)
    return np.ndarray((rows, columns), dtype, memory, strides=(size, leading * size))


def vector(pointer, length, dtype=np.float64):
    return matrix(pointer, length, 1, max(length, 1), dtype)[:, 0]


def report(pointer, status):
    vector(pointer, 1, np.int32)[0] = status


class Cublas:
    """CuPy's products always have alpha = 1 and beta = 0."""

    def gemmEx(
        self, turn_a, turn_b, m, n, k, _alpha, a, a_type, lda, b, b_type, ldb, _beta, c, c_type, ldc, *_
    ):
        left = matrix(a, k, m, lda, DTYPES[a_type]).T if turn_a else matrix(a, m, k, lda, DTYPES[a_type])
        right = matrix(b, n, k, ldb, DTYPES[b_type]).T if turn_b else matrix(b, k, n, ldb, DTYPES[b_type])
        with np.errstate(all="ignore"):
            matrix(c, m, n, ldc, DTYPES[c_type])[...] = left @ right

    def gemmStridedBatchedEx(self, *arguments):
        shape, (a, kind, lda, step_a, b, _, ldb, step_b, beta, c, _, ldc, step_c, count, *_) = (
            arguments[:6],
            arguments[6:],
        )
        for i in np.dtype(DTYPES[kind]).itemsize * np.arange(count, dtype=object):
            self.gemmEx(
                *shape, a + i * step_a, kind, lda, b + i * step_b, kind, ldb, beta, c + i * step_c, kind, ldc
            )

    def dgemmBatched(self, *arguments):
        shape, (a, lda, b, ldb, beta, c, ldc, count) = arguments[:6], arguments[6:]
        for one_a, one_b, one_c in zip(
            *(vector(each, count, np.uint64).tolist() for each in (a, b, c)), strict=True
        ):
            self.gemmEx(*shape, one_a, 1, lda, one_b, 1, ldb, beta, one_c, 1, ldc)

    def dgetrfBatched(self, n, pointers, lda, pivots, info, count):
        for i, a in enumerate(vector(pointers, count, np.uint64).tolist()):
            Cusolver().dgetrf(n, n, a, lda, None, pivots + 4 * n * i, info + 4 * i)

    def dgetrsBatched(self, turn, n, n_right, a, lda, pivots, b, ldb, info, count):
        for i, (one_a, one_b) in enumerate(
            zip(*(vector(each, count, np.uint64).tolist() for each in (a, b)), strict=True)
        ):
            Cusolver().dgetrs(turn, n, n_right, one_a, lda, pivots + 4 * n * i, one_b, ldb, info)

    def dgetriBatched(self, n, a, lda, pivots, c, ldc, info, count):
        for i, (one_a, one_c) in enumerate(
            zip(*(vector(each, count, np.uint64).tolist() for each in (a, c)), strict=True)
        ):
            matrix(one_c, n, n, ldc)[...] = np.eye(n)
            Cusolver().dgetrs(0, n, n, one_a, lda, pivots + 4 * n * i, one_c, ldc, info + 4 * i)


class Cusolver:
    def dgetrf(self, m, n, a, lda, _work, pivots, info):
        matrix(a, m, n, lda)[...], order, status = lapack.dgetrf(matrix(a, m, n, lda))
        vector(pivots, min(m, n), np.int32)[:] = order + 1
        report(info, status)

    def dgetrs(self, turn, n, n_right, a, lda, pivots, b, ldb, info):
        right = matrix(b, n, n_right, ldb)
        right[...], status = lapack.dgetrs(matrix(a, n, n, lda), vector(pivots, n, np.int32) - 1, right, turn)
        report(info, status)

    def dpotrf(self, upper, n, a, lda, _work, _size, info):
        matrix(a, n, n, lda)[...], status = lapack.dpotrf(matrix(a, n, n, lda), lower=not upper, clean=False)
        report(info, status)

    def dgeqrf(self, m, n, a, lda, tau, _work, _size, info):
        matrix(a, m, n, lda)[...], vector(tau, min(m, n))[:], _, status = lapack.dgeqrf(matrix(a, m, n, lda))
        report(info, status)

    def dorgqr(self, m, n, k, a, lda, tau, _work, _size, info):
        matrix(a, m, n, lda)[...], _, status = lapack.dorgqr(matrix(a, m, n, lda), vector(tau, k))
        report(info, status)

    def xsyevd(self, _parameters, _job, upper, n, kind, a, lda, _kind, values, *rest):
        symmetric = matrix(a, n, n, lda, DTYPES[kind])
        vector(values, n, DTYPES[kind])[:], symmetric[...], status = lapack.dsyevd(symmetric, lower=not upper)
        report(rest[-1], status)

    def sgesvd(self, *arguments):
        self.dgesvd(*arguments, kind=np.float32)

    def dgesvd(self, job, _job, m, n, a, lda, values, u, ldu, vt, ldvt, *rest, kind=np.float64):
        assert m >= n, "CUSOLVER_STATUS_INVALID_VALUE"
        left, vector(values, n, kind)[:], right = np.linalg.svd(
            matrix(a, m, n, lda, kind), full_matrices=chr(job) == "A"
        )
        if chr(job) != "N":
            matrix(u, *left.shape, ldu, kind)[...], matrix(vt, n, n, ldvt, kind)[...] = left, right
        report(rest[-1], 0)


class Cusparse:
    def xcsr2coo(self, offsets, n_values, n_rows, rows, _base):
        lengths = np.diff(vector(offsets, n_rows + 1, np.int32))
        vector(rows, n_values, np.int32)[:] = np.repeat(np.arange(n_rows), lengths)


class Library(ModuleType):
    """CuPy's wrapper of one library. Handles and workspaces are dummies, and each real call counts as a launch."""

    def __init__(self, name, functions, launches):
        super().__init__(name)
        self._functions, self._launches = functions, launches

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        if name.isupper():
            return CONSTANTS.get(name, 0)
        if re.search("^(create|destroy|set[A-Z])|bufferSize$|[vV]ersion$", name):
            return lambda *_: (8, 8) if name == "xsyevd_bufferSize" else 13000

        def call(_handle, *arguments):
            self._launches.value += 1
            return getattr(self._functions, name)(*arguments)

        call.__name__ = name
        return call


def install(launches):
    from cupy_backends.cuda import libs

    for name, functions in {"cublas": Cublas(), "cusolver": Cusolver(), "cusparse": Cusparse()}.items():
        library = sys.modules[f"{libs.__name__}.{name}"] = Library(name, functions, launches)
        setattr(libs, name, library)
    sys.modules["cupyx.cusolver"] = Library("cusolver", None, launches)  # compiled against the real one

    import cupy.cuda.thrust as thrust
    import cupyx.cusparse
    import cupyx.scipy.sparse

    def rows(pointer, shape, dtype):
        launches.value += 1
        return vector(pointer, int(np.prod(shape)), dtype).reshape(shape)

    def argsort(dtype, order, values, _keys, shape, *_, **__):
        vector(order, int(np.prod(shape)), np.int64)[:] = np.argsort(
            rows(values, shape, dtype), stable=True
        ).ravel()

    def lexsort(dtype, order, keys, n_keys, length, *_):
        vector(order, length, np.int64)[:] = np.lexsort(rows(keys, (n_keys, length), dtype))

    def converter(layout):
        def convert(X, *_, **__):
            kind = "array" if isinstance(X, getattr(cupyx.scipy.sparse, "sparray", ())) else "matrix"
            return getattr(cupyx.scipy.sparse, f"{layout}_{kind}")(X.get().asformat(layout))

        return convert

    thrust.sort = lambda dtype, values, _keys, shape, *_, **__: rows(values, shape, dtype).sort()
    thrust.argsort, thrust.lexsort = argsort, lexsort
    cupyx.cusparse.check_availability = lambda name: True
    for name in dir(cupyx.cusparse):
        if conversion := re.fullmatch("c..2(c..)(Ex2)?", name):
            setattr(cupyx.cusparse, name, converter(conversion[1]))
