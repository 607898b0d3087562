"""Find a reference's columns, and their values, in another table."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from ..errors import InputError
from .names import listed, resolve, simplified
from .schema import Column, Kind
from .values import holds, look_up


def own_names(needed: Mapping[str, Kind], available: Sequence[str]) -> dict[str, str]:
    """Each needed column as another table spells it."""
    wanted = list(needed)
    present = set(map(simplified, available))
    expected = set(map(simplified, wanted))
    if lacking := [name for name in wanted if simplified(name) not in present]:
        spare = [name for name in available if simplified(name) not in expected]
        raise InputError(
            f"The current table lacks the reference's {listed(lacking)}"
            + (f", and has {listed(spare)}" if spare else "")
            + ". Rename the columns, or leave them out with `exclude`"
        )
    return {name: resolve(name, available, "The table does not match the reference") for name in wanted}


def check_kinds(needed: Mapping[str, Kind], columns: Sequence[Column]) -> None:
    kinds = {column.name: column.kind for column in columns}
    own = own_names(needed, list(kinds))
    clashes = [
        f"{name!r} holds {holds(wanted)} in the reference, but {holds(kind)} in the current table"
        for name, wanted in needed.items()
        if "empty" not in (kind := kinds[own[name]], wanted) and holds(kind) != holds(wanted)
    ]
    if clashes:
        raise InputError(f"{'; '.join(clashes[:5])}. Read both alike (see `text` and `na`), or use `exclude`")


def codes_in(name: str, known: tuple, batch: pa.RecordBatch) -> np.ndarray:
    """Each row's place among a column's known values, which are followed by "other" and "missing"."""
    return look_up(batch[name], known, range(len(known) + 2))
