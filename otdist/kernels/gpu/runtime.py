"""Compile the CUDA files, and launch their kernels with arguments that are checked against their declarations."""

import re
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

Array = Any
"""A CuPy array."""

THREADS = 256
OPTIONS = ("--std=c++17",)
_MOST_BLOCKS = 4096
_TYPES: dict[str, type] = {
    "float": np.float32,
    "double": np.float64,
    "int": np.int32,
    "i64": np.int64,
    "u64": np.uint64,
    "unsigned": np.uint32,
    "unsigned short": np.uint16,
}
_NAMES = {np.dtype(dtype): name for name, dtype in _TYPES.items()}


def cupy() -> Any:
    return import_module("cupy")


def current_gpu() -> int:
    """The number of this thread's device."""
    return cupy().cuda.runtime.getDevice()


@cache
def properties(gpu: int) -> dict[str, Any]:
    """Kept, because the driver is slow to gather them."""
    return cupy().cuda.runtime.getDeviceProperties(gpu)


def upload(values: Any, dtype: Any) -> Array:
    """A contiguous array on the device, from one that is there or on the host."""
    if not isinstance(values, cupy().ndarray):
        return cupy().asarray(np.ascontiguousarray(values, dtype))
    return cupy().ascontiguousarray(values, dtype)


def source(file: str, **defines: Any) -> str:
    """A file's whole text. Each define is a whole number or a NumPy type."""
    values = {
        name: each if isinstance(each, int) else _NAMES[np.dtype(each)] for name, each in defines.items()
    }
    texts = [
        Path(__file__).with_name(name).read_text(encoding="utf-8") for name in ("common.cuh", f"{file}.cu")
    ]
    return "".join([*(f"#define {name} {value}\n" for name, value in values.items()), *texts])


@cache
def kernels(file: str, **defines: Any) -> "Kernels":
    return Kernels(source(file, **defines), defines)


class Kernels:
    """One compiled file. CuPy passes arguments on as raw bytes, so a wrong type would go unnoticed."""

    def __init__(self, code: str, defines: dict[str, Any]) -> None:
        self._module = cupy().RawModule(code=code, options=OPTIONS)
        self._types = _TYPES | defines
        declarations = re.findall(r"__global__ void (?:__launch_bounds__\([^)]*\) )?(\w+)\(([^)]*)\)", code)
        self._parameters = {name: list(map(self._parameter, text.split(","))) for name, text in declarations}

    def _parameter(self, declaration: str) -> tuple[np.dtype, bool]:
        *words, _ = re.sub(r"\bconst\b|__restrict__|\*", " ", declaration).split()
        return np.dtype(self._types[" ".join(words)]), "*" in declaration

    def each(self, name: str, count: int, *arguments: Any) -> None:
        """Launch a kernel that loops over `count` items."""
        self.launch(name, (min(-(-count // THREADS), _MOST_BLOCKS),), THREADS, *arguments)

    def launch(self, name: str, grid: tuple[int, ...], threads: int, *arguments: Any) -> None:
        """None stands for a null pointer."""
        passed = []
        for place, (value, (dtype, is_pointer)) in enumerate(
            zip(arguments, self._parameters[name], strict=True)
        ):
            if not is_pointer:
                passed.append(dtype.type(value))
            elif value is None or (isinstance(value, cupy().ndarray) and value.dtype == dtype):
                passed.append(np.uint64(0) if value is None else value)
            else:
                raise TypeError(f"argument {place} of {name} must be a device array of {dtype}")
        self._module.get_function(name)(grid, (threads,), tuple(passed))
