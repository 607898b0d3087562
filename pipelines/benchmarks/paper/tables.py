"""The public tables, read from the user's folder and checked."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from otdist.errors import InputError

from ..yardstick import Records, read_adult, read_compas


class Table(NamedTuple):
    read: Callable[[Path], Records]
    files: tuple[str, ...]
    origin: str
    rows: int


TABLES = {
    "compas": Table(read_compas, ("compas-scores-two-years.csv",), "ProPublica's COMPAS data", 5278),
    "adult": Table(read_adult, ("adult.data", "adult.test"), "UCI's Adult data", 48_842),
}


def read_table(table: Table, folder: Path | None) -> tuple[Records, dict[str, str]]:
    """The records, and the SHA-256 of each file."""
    files = " and ".join(table.files)
    if folder is None:
        raise InputError(f"name the folder that holds {files} with --data, or choose other --experiments")
    for name in table.files:
        if not (folder / name).is_file():
            raise InputError(f"{folder} has no {name}, which is part of {table.origin}")
    expected = f"{files} in {folder} must be {table.origin} as published"
    try:
        records = table.read(folder)
    except (ValueError, KeyError, AttributeError, TypeError, PermissionError) as error:
        raise InputError(f"{expected}, but reading failed: {error}") from None
    usable = int(np.isfinite(records.features).all(axis=1).sum())
    if not usable == len(records.outcome) == table.rows:
        found = f"{usable:,} whole rows of {len(records.outcome):,}"
        raise InputError(f"{expected}, which gives {table.rows:,} rows, but there are {found}")
    return records, {name: hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in table.files}
