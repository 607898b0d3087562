"""Optimal transport on tables larger than one machine's memory.

The names here are the public interface. Each loads its module on first use, which keeps this import quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import ConvergenceWarning, InputError, StoreError

if TYPE_CHECKING:
    from .data.ingest import ingest as ingest
    from .data.read_options import ReadOptions as ReadOptions
    from .data.rows import RowArray as RowArray
    from .data.store import open_store as open_store
    from .sampling.fast import case_control as case_control
    from .sampling.fast import fast_sbs as fast_sbs
    from .sampling.result import SamplingResult as SamplingResult

__version__ = "0.1.0"

_MODULES = {
    "data.ingest": ["ingest"],
    "data.read_options": ["ReadOptions"],
    "data.rows": ["RowArray"],
    "data.store": ["open_store"],
    "sampling.fast": ["case_control", "fast_sbs"],
    "sampling.result": ["SamplingResult"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

__all__ = ["ConvergenceWarning", "InputError", "StoreError"]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'otdist' has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
