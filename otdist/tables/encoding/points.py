"""From a table's columns to float32 points. An encoding is chosen on one table or two, and applies to any."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from ...errors import InputError
from ...rows.source import Source, block_rows
from ..names import resolve
from ..profile import ColumnProfile, Profile
from ..schema import index_columns
from ..selection.rows import Selection
from ..values import column_of, infinity_error
from .features import Feature, feature_from_json, fit_feature
from .relevance import why_unhelpful, why_unusable

FORMAT_VERSION = 1
MAX_DIMENSIONS = 4096
INDEX = "a frame's index"


@dataclass(frozen=True)
class Encoding:
    features: tuple[Feature, ...]
    left_out: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The reason for each column that is not a feature."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that are features."""
        return tuple(feature.name for feature in self.features)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The dimensions' names, such as `age` and `race=Asian`."""
        return tuple(name for feature in self.features for name in feature.dimensions)

    @cached_property
    def spans(self) -> list[slice]:
        """Each feature's dimensions."""
        ends = np.cumsum([0, *(len(feature.dimensions) for feature in self.features)]).tolist()
        return [slice(*pair) for pair in pairwise(ends)]

    @property
    def origins(self) -> tuple[str, ...]:
        """The column that each dimension came from."""
        return tuple(feature.name for feature in self.features for _ in feature.dimensions)

    @property
    def fingerprint(self) -> str:
        """Equal for encodings that give the same points."""
        return hashlib.sha256(Encoding(self.features).to_json().encode()).hexdigest()[:32]

    def to_json(self) -> str:
        features = [asdict(feature) for feature in self.features]
        return json.dumps({"version": FORMAT_VERSION, "features": features, "left_out": dict(self.left_out)})

    @classmethod
    def from_json(cls, text: str) -> "Encoding":
        try:
            stored = json.loads(text)
            if stored["version"] != FORMAT_VERSION:
                raise ValueError(
                    f"it has version {stored['version']}, and this release reads {FORMAT_VERSION}"
                )
            features = map(feature_from_json, stored["features"])
            return cls(tuple(features), dict(stored["left_out"]))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"The stored encoding cannot be read: {error}") from error

    def points(self, selection: Selection) -> Source:
        """The selection's rows as an (n, d) source, encoded as they are read."""
        return _Points(self, selection)

    def encode(self, table: pa.Table | pa.RecordBatch) -> np.ndarray:
        """A small table as an (n, d) array."""
        return _encoded(self, _prepared(self, _own_names(self, table.schema.names), table))


def choose_encoding(
    profile: Profile,
    features: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    never: Sequence[str] = (),
    always: Sequence[str] = (),
    second: Profile | None = None,
    for_comparing: bool = False,
) -> Encoding:
    """Encode `features` (by default every useful column) and `always`, but not `exclude` or `never`.

    `second` has a second table's columns, under their names in `profile`. `for_comparing` is as in `FeatureChoice`.
    """
    columns = side_by_side(profile, second)
    named = {resolve(name, profile, "`features`") for name in features or ()}
    excluded = {resolve(name, profile, "`exclude`") for name in exclude}
    barred = {resolve(name, profile, "`outcome`") for name in never}
    needed = {resolve(name, profile, "`sensitive`") for name in always}
    if clash := sorted(barred & (named | needed)):
        raise InputError(f"Column {clash[0]!r} is the outcome, which is never a feature")
    if clash := sorted(needed & excluded):
        raise InputError(f"`exclude`: {clash[0]!r} is the sensitive column, which is always a feature")
    reasons = dict.fromkeys(excluded, "named in `exclude`") | dict.fromkeys(barred, "the outcome")
    wanted = (named | needed) - excluded
    for name in sorted(wanted):
        if reason := why_unusable(*columns[name]):
            raise InputError(f"Column {name!r} cannot be a feature: it is {reason}")
    optional = [name for name in profile if name not in wanted and name not in reasons]
    if features:
        reasons |= dict.fromkeys(optional, "not named in `features`")
    else:
        reasons |= _unfit(columns, optional, sorted(barred | wanted), for_comparing)
    encoding = Encoding(
        tuple(fit_feature(*columns[name]) for name in profile if name not in reasons),
        {name: reasons[name] for name in profile if name in reasons},
    )
    _check_size(encoding)
    return encoding


def side_by_side(profile: Profile, second: Profile | None) -> dict[str, tuple[ColumnProfile, ...]]:
    """Each column's profile in every table that has it."""
    return {
        name: (each, second[name]) if second and name in second else (each,) for name, each in profile.items()
    }


def _unfit(
    columns: Mapping[str, Sequence[ColumnProfile]],
    names: Sequence[str],
    originals: Sequence[str],
    for_comparing: bool,
) -> dict[str, str]:
    """Which of `names` to leave out, and why. A copy of an earlier one, or of `originals`, is left out."""

    def content(name: str) -> tuple:
        return tuple(
            (each.digest, each.column.levels, each.words and each.words.digest) for each in columns[name]
        )

    first_with = {content(name): name for name in originals}
    indexes = index_columns([first.column for first, *_ in columns.values()])
    reasons = {}
    for name in names:
        first = columns[name][0]
        if name in indexes and (first.column.is_index or _counts_rows(first)):
            reasons[name] = INDEX
        elif reason := why_unusable(*columns[name]) or why_unhelpful(
            *columns[name], for_comparing=for_comparing
        ):
            reasons[name] = reason
        elif (original := first_with.setdefault(content(name), name)) != name:
            reasons[name] = f"a copy of {original}"
    return reasons


def _counts_rows(column: ColumnProfile) -> bool:
    return column.kind == "number" and not np.any(column.sample % 1)


def _check_size(encoding: Encoding) -> None:
    if not encoding.features:
        reasons = "; ".join(f"{name}: {reason}" for name, reason in list(encoding.left_out.items())[:12])
        raise InputError(f"No column is left to be a feature ({reasons}). Name some with `features`")
    if len(encoding.names) > MAX_DIMENSIONS:
        raise InputError(
            f"These columns make {len(encoding.names):,} dimensions, and the limit is {MAX_DIMENSIONS:,}. "
            "Choose fewer with `features` or `exclude`"
        )


def _own_names(encoding: Encoding, available: Sequence[str]) -> list[str]:
    """The features' columns as another table spells them."""
    flag = "The table does not match the reference"
    return [resolve(name, available, flag) for name in encoding.columns]


def _prepared(encoding: Encoding, names: Sequence[str], table: pa.Table | pa.RecordBatch) -> list[np.ndarray]:
    pairs = zip(names, encoding.features, strict=True)
    return [feature.prepare(column_of(table, name, feature.kind)) for name, feature in pairs]


def _encoded(
    encoding: Encoding, columns: Sequence[np.ndarray], row_number: Callable[[int], int] = int
) -> np.ndarray:
    buffer = np.empty((len(encoding.names), len(columns[0])), np.float32)
    for feature, values, lines in zip(encoding.features, columns, encoding.spans, strict=True):
        if (place := feature.write(values, buffer[lines])) >= 0:
            raise infinity_error(feature.name, row_number(place))
    return buffer.T


class _Points(Source):
    def __init__(self, encoding: Encoding, selection: Selection) -> None:
        self.encoding = encoding
        self.selection = selection
        self.columns = _own_names(encoding, selection.table.names)
        self.inputs = [selection.columns(self.columns)]
        self.names = encoding.names
        self.shape = selection.rows, len(encoding.names)
        self.dtype = np.dtype(np.float32)
        self.chunk_rows = selection.table.chunk_rows

    def derive(self, start: int, *inputs: Iterator[pa.RecordBatch]) -> Iterator[np.ndarray]:
        # Pieces end where the kernels' blocks do, so that most need neither slicing nor joining.
        size = block_rows(self)
        for batch in inputs[0]:
            columns = _prepared(self.encoding, self.columns, batch)
            for first, last in pairwise([0, *range(size - start % size, len(batch), size), len(batch)]):
                piece = [values[first:last] for values in columns]
                yield _encoded(self.encoding, piece, partial(self._row_number, start + first))
            start += len(batch)

    def picker(self) -> tuple[Source, Callable[[pa.RecordBatch, int, np.ndarray], np.ndarray]]:
        return self.inputs[0], self._picked

    def _picked(self, batch: pa.RecordBatch, start: int, places: np.ndarray) -> np.ndarray:
        columns = _prepared(self.encoding, self.columns, batch.select(self.columns).take(places))
        return _encoded(self.encoding, columns, lambda place: self._row_number(start, int(places[place])))

    def _row_number(self, start: int, place: int) -> int:
        return int(self.selection.table_rows([start + place])[0])
