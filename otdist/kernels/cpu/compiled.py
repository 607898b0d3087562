"""How every CPU kernel is compiled and cached."""

import hashlib
import io
import logging
import os
import re
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numba
from numba.core import caching
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler_lock import global_compiler_lock

# No `parallel`, which aborts Dask workers on one threading layer, and no `fastmath`, which assumes that
# nothing is infinite. NumPy's error model spares the inner loops a test for division by zero.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": False}
_HELPER_OPTIONS = {**_OPTIONS, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

log = logging.getLogger("otdist.kernels")


@cache
def _digest(module: str) -> str:
    """Of numba's version, a module here and those that it imports from here. numba would look at one file only."""
    source = Path(__file__).with_name(f"{module}.py").read_text(encoding="utf-8")
    imported = map(_digest, re.findall(r"^from \.(\w+) import", source, re.MULTILINE))
    return hashlib.sha256("".join([numba.__version__, source, *imported]).encode()).hexdigest()[:16]


@cache
def cache_root() -> Path | None:
    """Where machine code is kept; None if nothing can be written there."""
    # Arrays in memory need only NumPy, SciPy and numba, which may be all that a borrowed GPU machine has.
    if not (find_spec("platformdirs") and find_spec("locket")):
        return None
    import platformdirs

    return _if_writable(Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("otdist")))


def _if_writable(folder: Path) -> Path | None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder


@cache
def _cache_folder(module: str) -> Path | None:
    package, _, name = module.rpartition(".")
    root = cache_root() if package == __package__ else None
    return root and _if_writable(root / f"{name}-{_digest(name)}")


class _Locator(caching.UserProvidedCacheLocator):
    """By the source's digest alone. numba's own go by its path too, so each installation would compile afresh."""

    def __init__(self, function: Any, file: str) -> None:
        super().__init__(function, file)
        self._cache_path = str(_cache_folder(function.__module__))

    def get_source_stamp(self) -> Any:
        return None

    @classmethod
    def from_function(cls, function: Any, file: str) -> "_Locator":
        return cls(function, file)


class _Files(caching.CompileResultCacheImpl):
    _locator_classes = [_Locator]  # noqa: RUF012 - numba's own attribute


class _CheckedFiles(caching.IndexDataCacheFile):
    """Each ends in a checksum, and counts as absent if that fails. Damaged code would crash or miscalculate."""

    @contextmanager
    def _open_for_write(self, path: str) -> Iterator[io.BytesIO]:
        yield (content := io.BytesIO())
        with super()._open_for_write(path) as file:
            file.write(content.getvalue() + _checksum(content.getvalue(), path))

    def _load_index(self) -> dict:
        return super()._load_index() if _is_intact(self._index_path) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if _is_intact(self._data_path(name)) else None


def _checksum(content: bytes, path: str) -> bytes:
    """It covers the file's name too. Kernels must run without xxhash."""
    return zlib.crc32(content, zlib.crc32(Path(path).name.encode())).to_bytes(4)


def _is_intact(path: str) -> bool:
    with suppress(OSError):
        content = Path(path).read_bytes()
        return content[-4:] == _checksum(content[:-4], path)
    return False


class _Cache(caching.FunctionCache):
    _impl_class = _Files

    def __init__(self, function: Callable) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFiles(self._cache_path, self._impl.filename_base, None)


def build_digest() -> str:
    """Of all that machine code depends on: the kernels, numba, Python and the processor."""
    modules = sorted(path.stem for path in Path(__file__).parent.glob("*.py"))
    parts = [*map(_digest, modules), sys.version, get_host_cpu_features()]
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:16]


def kernel(function: Callable, **options: Any) -> Callable:
    """Compile on first call, and keep the machine code on disk where that is possible."""
    compiled = numba.njit(**(_OPTIONS | options))(function)
    compiled._compiler.compile = partial(_announced, compiled._compiler.compile)
    if folder := _cache_folder(function.__module__):
        compiled._cache = _Cache(function)
        compiled.compile = partial(_exclusively, folder / f"{function.__name__}.lock", compiled.compile)
    return compiled


def bare(function: Callable) -> Callable:
    """A kernel that makes no arrays, and so need not count references to those that it passes among its helpers."""
    return kernel(function, _nrt=False)


def _exclusively(lock: Path, load_or_compile: Callable, signature: Any) -> Any:
    """One process compiles, and the machine's others wait and then load.

    numba also numbers its files without a lock, so two processes could file different code under one number.
    """
    import locket

    # Always in this order, since a kernel that is being compiled may ask for another.
    with global_compiler_lock, locket.lock_file(lock):
        return load_or_compile(signature)


def _announced(compile_: Callable, *arguments: Any) -> Any:
    _announce()
    return compile_(*arguments)


@cache
def _announce() -> None:
    log.info("Compiling kernels for this processor; later runs will load them")


def inline(function: Callable) -> Callable:
    """A helper that is compiled into the kernels that call it."""
    return numba.njit(**_HELPER_OPTIONS, forceinline=True)(function)


def summing(function: Callable) -> Callable:
    """A kernel whose sums the compiler may reorder, and so vectorise.

    Callers get their own copy. Otherwise a process could link them to a copy that adds in another order, depending on
    what it had compiled and what it had loaded.
    """
    return kernel(function, fastmath={"reassoc", "nsz"}, forceinline=True)
