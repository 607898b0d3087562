"""The file format of a fitted repair: its records as JSON, and their arrays, in the usual sealed zip.

Records are stored under the names below, with their fields by name. Renaming one of those fields changes the format.
"""

from dataclasses import fields
from typing import Any

import numpy as np

from ...execution.packing import pack_arrays, unpack_arrays
from ...slicing.partition import PartitionTree
from ...tables.selection.groups import Classes, Groups
from .categories import CategoryMap
from .combinations import Combinations, CommonValue, NeverBoth
from .discovery import KeptRule
from .domains import Domain
from .fitting import Fit, Unrepaired
from .flags import Exclusions, Flag
from .maps import GroupMap, LinearJoint, Maps, MixedJoint
from .mixing import Mixing, _Pool
from .ranks import RisingFunction
from .repairer import Repairer
from .rules import Budget, OneOf, Order, Range, Rules, Sum

FORMAT_VERSION = 1
_SEAL = "otdist repair"
_RECORDS: dict[str, Any] = {
    "fit": Fit,
    "unrepaired": Unrepaired,
    "kept rule": KeptRule,
    "repairer": Repairer,
    "domain": Domain,
    "groups": Groups,
    "classes": Classes,
    "maps": Maps,
    "group map": GroupMap,
    "category map": CategoryMap,
    "rising function": RisingFunction,
    "linear joint": LinearJoint,
    "mixed joint": MixedJoint,
    "mixing": Mixing,
    "pool": _Pool,
    "partition tree": PartitionTree,
    "rules": Rules,
    "order": Order,
    "sum": Sum,
    "budget": Budget,
    "range": Range,
    "one of": OneOf,
    "never both": NeverBoth,
    "common value": CommonValue,
    "combinations": Combinations,
    "exclusions": Exclusions,
    "flag": Flag,
}
_NAMES = {record: name for name, record in _RECORDS.items()}


def fit_to_bytes(fit: Fit) -> bytes:
    # The maps have thousands of small arrays, so all those of one type are stored end to end.
    pieces: dict[str, list[np.ndarray]] = {}
    sizes: dict[str, int] = {}
    # Every group's sampled map has the same large arrays, which are stored once.
    places: dict[int, list[Any]] = {}

    def described(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            if id(value) not in places:
                dtype = value.dtype.name
                places[id(value)] = [dtype, sizes.setdefault(dtype, 0), value.shape]
                pieces.setdefault(dtype, []).append(value.ravel())
                sizes[dtype] += value.size
            return ["array", places[id(value)]]
        if name := _NAMES.get(type(value)):
            own = getattr(value, "_fields", None) or [each.name for each in fields(value)]
            return [name, {field: described(getattr(value, field)) for field in own}]
        if isinstance(value, dict):
            return ["dict", list(map(described, value.items()))]
        if isinstance(value, list | tuple):
            return [type(value).__name__, list(map(described, value))]
        return value.item() if isinstance(value, np.generic) else value

    header = {"format_version": FORMAT_VERSION, "repair": described(fit)}
    return pack_arrays(_SEAL, header, {dtype: np.concatenate(each) for dtype, each in pieces.items()})


def fit_from_bytes(data: bytes) -> Fit:
    """Raises a `ValueError` that says why the bytes cannot be used. Only the records above can be built."""

    def built(description: Any) -> Any:
        if not isinstance(description, list):
            return description
        kind, content = description
        if kind == "array":
            dtype, start, shape = content
            return arrays[dtype][start : start + int(np.prod(shape))].reshape(shape)
        if kind in _RECORDS:
            return _RECORDS[kind](**{field: built(value) for field, value in content.items()})
        return {"dict": dict, "list": list, "tuple": tuple}[kind](map(built, content))

    try:
        header, arrays = unpack_arrays(_SEAL, data)
        version = header["format_version"]
        fit = built(header["repair"]) if version == FORMAT_VERSION else None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ValueError("it is damaged, or is not a saved repair") from None
    if not isinstance(fit, Fit):
        raise ValueError(f"it has format {version!r}, and this otdist reads {FORMAT_VERSION}; upgrade otdist")
    return fit
