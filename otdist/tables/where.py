"""Conditions on rows. Python's parser reads them and Arrow computes them; nothing is run as code."""

import ast
import re
from bisect import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from .dated_text import as_times
from .names import nfc, resolve, simplified
from .readers.notations import clock_readings
from .schema import Column, Field
from .table import Table
from .values import composed, holds, microseconds, numbers

MAX_LENGTH = 10_000

_TOKEN = re.compile(
    r"""(?P<text>"[^"]*"|'[^']*')
    | (?P<date>\d{4}-\d\d-\d\d(?:[T\ ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?)
    | (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)
    | (?P<name>`[^`]+`|[^\W\d]\w*(?:\.\w+)*)
    | (?P<sign>[=!<>]=|<>|\S)""",
    re.VERBOSE,
)
_WORDS = {word: word for word in ("and", "or", "not", "in", "is")}
_WORDS |= {"null": "None", "true": "True", "false": "False"}
# To Python "#" would start a comment, and hide the rest of the condition.
_SIGNS = {"=": "==", "<>": "!=", "#": "?"}
_COMPARISONS = {
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
}
_GRAMMAR = (
    "write comparisons such as age >= 18, race in ['a', 'b'] or end is not null, joined by and, or, not; "
    "put text in quotes, and names with spaces or hyphens in `backticks`"
)

Term = Callable[[pa.RecordBatch], Any]


@dataclass(frozen=True)
class Condition:
    """A test of each row, over the columns `names`."""

    names: tuple[str, ...]
    term: Term

    def mask(self, batch: pa.RecordBatch) -> np.ndarray:
        """Which rows pass. As in SQL, a missing value fails a comparison and also its negation."""
        return self.term(batch).fill_null(False).to_numpy(zero_copy_only=False)

    def fails(self, batch: pa.RecordBatch) -> np.ndarray:
        """Which rows break it. As under SQL's CHECK, a missing value does not."""
        return ~self.term(batch).fill_null(True).to_numpy(zero_copy_only=False)


def parse(expressions: Sequence[str], table: Table, values_may_lack: bool = False) -> Condition:
    """The condition that all of `expressions` hold, checked against the table's columns.

    A value that a category lacks is taken for a misspelling, unless `values_may_lack`: the condition was then
    checked on another table.
    """
    return _condition(expressions, _Parser(table.fields, values_may_lack))


def may_hold(expressions: Sequence[str], fields: Sequence[Field], rows: pa.RecordBatch) -> np.ndarray:
    """Which rows could pass, whatever their other columns hold. All could, if the condition has a fault."""
    try:
        return (
            _condition(expressions, _PartialParser(fields, True)).term(rows).fill_null(True).to_numpy(False)
        )
    except InputError:
        return np.ones(len(rows), bool)


def _condition(expressions: Sequence[str], parser: "_Parser") -> Condition:
    terms = []
    for expression in expressions:
        if len(expression) > MAX_LENGTH:
            raise InputError(f"`where`: a condition has at most {MAX_LENGTH:,} characters")
        try:
            terms.append(parser.test(ast.parse(_as_python(expression), mode="eval").body))
        except (SyntaxError, RecursionError, MemoryError) as error:
            raise InputError(f"`where`: cannot read {expression!r}; {_GRAMMAR}") from error
    return Condition(tuple(parser.types), partial(_joined, "and_kleene", terms))


def _as_python(expression: str) -> str:
    return " ".join(_python_token(str(token.lastgroup), token[0]) for token in _TOKEN.finditer(expression))


def _python_token(kind: str, token: str) -> str:
    if kind == "text":
        return repr(token[1:-1])
    if kind == "date":
        return repr(token)
    if kind == "name":
        # In hexadecimal, any name at all is one Python identifier.
        return _WORDS.get(token.lower()) or "_" + token.strip("`").encode(errors="replace").hex()
    return _SIGNS.get(token, token)


class _Parser:
    """Turns syntax into terms, and notes the Arrow type of each column that they use."""

    def __init__(self, fields: Sequence[Field], values_may_lack: bool) -> None:
        self.values_may_lack = values_may_lack
        self.fields = {field.name: field for field in fields}
        self.types: dict[str, pa.DataType] = {}

    def test(self, node: ast.expr) -> Term:
        match node:
            case ast.BoolOp(op=op, values=parts):
                join = "and_kleene" if isinstance(op, ast.And) else "or_kleene"
                return partial(_joined, join, [self.test(part) for part in parts])
            case ast.UnaryOp(op=ast.Not(), operand=part):
                return _call("invert", self.test(part))
            case ast.Compare(left=first, ops=ops, comparators=rest):
                links = zip([first, *rest], ops, rest, strict=False)
                return partial(_joined, "and_kleene", [self._link(*link) for link in links])
        raise SyntaxError

    def _link(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Term:
        match op, right:
            case ast.NotIn() | ast.IsNot(), _:
                opposite = ast.In() if isinstance(op, ast.NotIn) else ast.Is()
                return _call("invert", self._link(left, opposite, right))
            case ast.Is(), ast.Constant(value=None):
                return partial(_is_null, self._column(left).name)
            case ast.In(), ast.List(elts=[_, *_] as items) | ast.Tuple(elts=[_, *_] as items):
                return partial(_joined, "or_kleene", [self._compare(left, "equal", item) for item in items])
            case ast.In(), ast.Constant():
                return self._compare(left, "equal", right)
        if type(op) not in _COMPARISONS:
            raise SyntaxError
        return self._compare(left, _COMPARISONS[type(op)], right)

    def _column(self, node: ast.expr, flag: str = "`where`") -> Column:
        if not isinstance(node, ast.Name):
            raise SyntaxError
        field = self.fields[resolve(_name_of(node), self.fields, flag)]
        if field.unread:
            raise InputError(f"{flag}: column {field.name!r} holds {field.unread}, which is not read")
        self.types[field.name] = field.type
        return replace(field.column, kind="number") if field.column.is_coded else field.column

    def _code(self, column: Column, value: str) -> float:
        if self.values_may_lack and simplified(value) not in map(simplified, column.levels):
            # Between its sorted neighbours, so that it equals no level and orders as it would have.
            return bisect(column.levels, value) - 0.5
        return column.levels.index(resolve(value, column.levels, "`where`", f"{column.name} value"))

    def _compare(self, left: ast.expr, function: str, right: ast.expr) -> Term:
        if not isinstance(left, ast.Name):
            left, right = right, left
            function = re.sub(
                "less|greater", lambda word: "less" if word[0] != "less" else "greater", function
            )
        column = self._column(left)
        if column.kind == "empty":
            raise InputError(f"`where`: column {column.name!r} is empty, so no comparison with it can hold")
        if column.kind == "vector":
            raise InputError(
                f"`where`: column {column.name!r} holds vectors, which have no order or single value"
            )
        if holds(column.kind) == "text" and function not in ("equal", "not_equal"):
            if isinstance(right, ast.Constant) and re.match(r"\d{4}-\d\d-\d\d", str(right.value)):
                moment = microseconds(pa.array([_moment(column.name, str(right.value), None)]))[0]
                return _call(function, partial(_spelt_times, column.name), partial(_constant, moment))
            raise InputError(
                f"`where`: column {column.name!r} holds text, which has no order; use =, != or in"
            )
        if not isinstance(right, ast.Name):
            return self._against_value(column, function, _literal(right))
        other = self._column(right, "`where` (text goes in quotes)")
        if holds(other.kind) != holds(column.kind):
            raise InputError(
                f"`where`: {column.name!r} holds {holds(column.kind)} and {other.name!r} "
                f"{holds(other.kind)}, which cannot be compared"
            )
        mixed = column.kind == "number" and self.types[column.name] != self.types[other.name]
        return _call(function, *(partial(_field, each.name, mixed) for each in (column, other)))

    def _against_value(self, column: Column, function: str, value: str | float) -> Term:
        dtype = self.types[column.name]
        if isinstance(value, str) and column.kind == "number":
            value = _in_quotes(value)
        if isinstance(value, str) == (column.kind == "number"):
            advice = "without" if column.kind == "number" else "in"
            raise InputError(
                f"`where`: column {column.name!r} holds {holds(column.kind)}, which cannot be compared with "
                f"{value!r}; write {holds(column.kind)} {advice} quotes"
            )
        if column.kind == "category":
            code = pa.scalar(self._code(column, str(value)))
            return _call(function, partial(_codes, column.name), partial(_constant, code))
        if column.kind == "time":
            scalar = _moment(column.name, str(value), getattr(dtype, "tz", None))
        else:
            scalar = pa.scalar(nfc(value)) if isinstance(value, str) else _number(value, dtype)
        as_float = pa.types.is_float64(scalar.type)
        return _call(function, partial(_field, column.name, as_float), partial(_constant, scalar))


class _PartialParser(_Parser):
    """Takes a comparison with a column that it does not have to be undecided."""

    def _link(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Term:
        names = {simplified(_name_of(node)) for node in (left, right) if isinstance(node, ast.Name)}
        return super()._link(left, op, right) if names <= set(map(simplified, self.fields)) else _undecided


def _name_of(node: ast.Name) -> str:
    return bytes.fromhex(node.id[1:]).decode()


def _in_quotes(text: str) -> str | float:
    """The number that a folder's key such as '09', a time of day or a duration stands for; else the text."""
    if text.isascii() and text.isdecimal():
        return int(text)
    clock = clock_readings(pa.array([text]))
    return text if clock is None else float(numbers(clock)[0])


def _literal(node: ast.expr) -> str | float:
    match node:
        case ast.Constant(value=None):
            raise InputError("`where`: test for missing values with 'is null' or 'is not null'")
        case ast.Constant(value=str() | int() | float() as value):
            return value
        case ast.UnaryOp(op=ast.USub() | ast.UAdd(), operand=ast.Constant(value=int() | float() as number)):
            return -number if isinstance(node.op, ast.USub) else number
    raise SyntaxError


def _number(value: float, dtype: pa.DataType) -> pa.Scalar:
    """In the column's own type if it fits: 0.1 then equals a float32's 0.1, and long integers stay exact."""
    if pa.types.is_integer(dtype) and isinstance(value, int):
        limits = np.iinfo(dtype.to_pandas_dtype())
        if limits.min <= value <= limits.max:
            return pa.scalar(int(value), dtype)
    # Through text, because float() of an integer raises an error where this gives infinity.
    return pa.scalar(float(str(value + 0)), dtype if pa.types.is_float32(dtype) else pa.float64())


def _spelt_times(name: str, batch: pa.RecordBatch) -> pa.Array:
    return microseconds(as_times(batch[name], f"`where`: column {name!r}"))


def _moment(name: str, text: str, zone: str | None) -> pa.Scalar:
    try:
        moment = datetime.fromisoformat(text)
        array = pa.array([moment])
        if zone and not moment.tzinfo:
            array = pc.assume_timezone(array, zone)
    except ValueError as error:
        raise InputError(
            f"`where`: column {name!r} holds dates, and {text!r} is not one ({error}). "
            "Write it as 2013-01-31 or 2013-01-31 14:30"
        ) from error
    if moment.tzinfo and not zone:
        raise InputError(f"`where`: column {name!r} has no time zone, so leave it out of {text!r}")
    return microseconds(array)[0]


# Terms are partial calls of the functions below, which unlike closures can be pickled.


def _call(function: str, *terms: Term) -> Term:
    return partial(_applied, function, terms)


def _applied(function: str, terms: Sequence[Term], batch: pa.RecordBatch) -> pa.Array:
    return pc.call_function(function, [term(batch) for term in terms])


def _joined(function: str, terms: Sequence[Term], batch: pa.RecordBatch) -> pa.Array:
    return reduce(getattr(pc, function), (term(batch) for term in terms))


def _constant(value: pa.Scalar, batch: pa.RecordBatch) -> pa.Scalar:
    return value


def _undecided(batch: pa.RecordBatch) -> pa.Array:
    return pa.nulls(len(batch), pa.bool_())


def _codes(name: str, batch: pa.RecordBatch) -> pa.Array:
    return batch.column(name).indices


def _is_null(name: str, batch: pa.RecordBatch) -> pa.Array:
    return batch.column(name).is_null(nan_is_null=True)


def _field(name: str, as_float: bool, batch: pa.RecordBatch) -> pa.Array:
    array = batch.column(name)
    if pa.types.is_time(array.type):
        return pa.array(numbers(array), from_pandas=True)
    if pa.types.is_temporal(array.type):
        return microseconds(array)
    if pa.types.is_large_string(array.type):
        return composed(array)
    if as_float:
        array = array.cast(pa.float64(), safe=False)
    return pc.if_else(pc.is_nan(array), None, array) if pa.types.is_floating(array.type) else array
