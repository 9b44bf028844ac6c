"""NumPy under CuPy's name, with the emulated card's kernels: a rehearsal of the gpu tier, not a GPU result.

With this folder on PYTHONPATH, the package's own CuPy code runs, and so does array-api-compat's wrapper.
Like CuPy's, these arrays refuse to mix with NumPy's. Streams, allocators and CuPy's own faults are absent.
"""

import sys
from contextlib import nullcontext
from types import FunctionType, ModuleType

import numpy as np

__version__ = "stand-in"


def _inside(value, *, strict=True):
    if isinstance(value, list | tuple):
        return type(value)(_inside(item, strict=strict) for item in value)
    if strict and isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return value._values if isinstance(value, ndarray) else value


def _outside(value):
    if isinstance(value, list | tuple):
        return tuple(map(_outside, value))  # CuPy's tuples have no field names
    if not isinstance(value, np.ndarray | np.generic):
        return value
    result = object.__new__(ndarray)
    result._values = np.asarray(value)
    return result


def _on_device(function, *, strict=True):
    def call(*arguments, **options):
        options = {name: _inside(value, strict=strict) for name, value in options.items()}
        return _outside(function(*_inside(arguments, strict=strict), **options))

    return call


class Device(nullcontext):
    id = 0

    def __eq__(self, other):
        return isinstance(other, Device)

    def synchronize(self):
        pass


class Stream(nullcontext):
    def __init__(self, non_blocking=False):
        super().__init__(self)

    def synchronize(self):
        pass


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    device = Device()

    def __init__(self, shape, dtype=float):
        self._values = np.empty(shape, dtype)

    def get(self, stream=None, out=None):
        out = np.empty(self.shape, self.dtype) if out is None else out
        np.copyto(out, self._values, casting="no")
        return out

    def set(self, array, stream=None):
        np.copyto(self._values, array, casting="no")

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *arguments, **options):
        return _on_device(getattr(ufunc, method))(*arguments, **options)

    def __array_function__(self, function, types, arguments, options):
        return _on_device(function)(*arguments, **options)

    def __getitem__(self, key):
        return _outside(self._values[_inside(key, strict=False)])

    def __setitem__(self, key, value):
        self._values[_inside(key, strict=False)] = _inside(value)


for name in ["shape", "dtype", "ndim", "size", "nbytes", "flags"]:
    setattr(ndarray, name, property(lambda self, name=name: getattr(self._values, name)))
for name in ["T", "mT"]:
    setattr(ndarray, name, property(_on_device(getattr(np.ndarray, name).__get__)))
for name in ["astype", "copy", "reshape", "__len__", "__bool__", "__int__", "__float__", "__repr__"]:
    setattr(ndarray, name, _on_device(getattr(np.ndarray, name)))


class RawModule:
    def __init__(self, *, code, options):
        self.code, self.options = code, options

    def get_function(self, name):
        from tests.tiers.emulated import EmulatedCard

        kernel = EmulatedCard().kernel(self.code, self.options, name)
        return lambda grid, block, arguments: kernel(grid, block, _inside(arguments))


def _names(module):
    """A NumPy module's functions for device arrays, and its types and constants as they are."""
    kinds = FunctionType, type(np.empty), type(np.sum), np.ufunc
    public = {name: getattr(module, name) for name in module.__all__}
    return {
        name: _on_device(value) if isinstance(value, kinds) else value
        for name, value in public.items()
        if not isinstance(value, ModuleType) and name not in ("ndarray", "__version__")
    }


def submodule(name, **contents):
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(contents)
    return module


globals().update(_names(np))
array = _on_device(np.array, strict=False)
asnumpy = ndarray.get
linalg, fft = submodule("cupy.linalg", **_names(np.linalg)), submodule("cupy.fft", **_names(np.fft))
cuda = submodule("cupy.cuda", Device=Device, Stream=Stream, get_current_stream=Stream)
cuda.device = submodule("cupy.cuda.device", Device=Device)
cuda.runtime = submodule(
    "cupy.cuda.runtime", getDevice=lambda: 0, getDeviceCount=lambda: 1, memGetInfo=lambda: (1 << 32, 1 << 32)
)


def asarray(values, dtype=None, order="K"):
    return array(values, dtype, order=order, copy=None if isinstance(values, ndarray) else True)


def get_default_memory_pool():
    return type("MemoryPool", (), {"free_bytes": lambda self: 0})()
