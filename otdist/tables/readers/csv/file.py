"""One delimited text file, cut into blocks of whole records and parsed into strings."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ....errors import InputError
from ....files.compression import DAMAGE, decompressed, is_compressed
from ....files.location import Location, reading
from ..read_options import ReadOptions
from .cells import may_end_with, may_start_with
from .header import find_header, records

BLOCK_CHARACTERS = 4 * 2**20
MAX_RECORD_CHARACTERS = 16 * 2**20
SPACES = " \t\n\xa0"

_HEAD_CHARACTERS = 2**18
_QUOTED = r'"(?>(?:[^"]++|"")*)'


@dataclass(frozen=True)
class Block:
    text: str
    line: int
    """The number of its first line in the file."""
    size: int
    """The bytes of the file that it accounts for."""


class Span(NamedTuple):
    """Bytes that hold whole rows; by default, the whole file."""

    start: int = 0
    stop: int | None = None
    lines_before: int = 0


class OpenQuoteError(InputError):
    """A span ends inside a quoted cell."""


class CsvFile:
    def __init__(self, location: Location, options: ReadOptions) -> None:
        self.location = location
        self.options = options
        with self._open(Span()) as (text, _):
            for _skipped in zip(range(options.skip_rows or 0), text, strict=False):
                pass
            head = text.read(_HEAD_CHARACTERS) + text.readline(MAX_RECORD_CHARACTERS)
        self.header = find_header(head, options, location)
        mark = rf"\x{ord(self.header.delimiter):02x}"
        start = rf"(?<![^{mark}\n])"
        # A quoted cell may span lines only if it ends at a delimiter; a quote in mid-cell is a character.
        quote = rf'{start}(?:{_QUOTED}"(?= *[{mark}\n])|"(?>(?:[^"\n]++|"")*)")|(?<=[^{mark}\n])"'
        self._records = re.compile(rf'(?>(?:(?>(?:[^"\n]*+(?:{quote}))*)[^"\n]*+\n)*)')
        self._padded_quote = re.compile(rf'{start} *({_QUOTED}"?)')

    @contextmanager
    def _open(self, span: Span) -> Iterator[tuple[IO[str], Any]]:
        encoding = self.options.encoding
        with reading(self.location, *DAMAGE), self._bytes(span) as raw:
            codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" and not span.start else encoding
            try:
                with io.TextIOWrapper(decompressed(self.location, raw), codec) as text:
                    yield text, raw
            except UnicodeError:
                raise InputError(
                    f"{self.location} is not {encoding} text. Name its encoding with `encoding`: "
                    "Excel and Windows often use cp1252 or utf-16."
                ) from None

    def _bytes(self, span: Span) -> IO[bytes]:
        files = self.location.fs
        if span.stop is None:
            return files.open(self.location.path)
        return io.BytesIO(files.cat_file(self.location.path, start=span.start, end=span.stop))

    @property
    def can_be_cut(self) -> bool:
        """Whether any range of it can be read, and has line ends and quotes that are plain bytes."""
        is_plain = codecs.lookup(self.options.encoding).name.startswith(
            ("utf-8", "ascii", "iso8859", "cp125")
        )
        return is_plain and not is_compressed(self.location) and not self.location.is_web

    def faults(self) -> dict[int, str]:
        """By its place, what each column has that the text does not show, and that forbids using it."""
        return {}

    def cautions(self) -> list[str]:
        return []

    def blocks(self, span: Span = Span()) -> Iterator[Block]:  # noqa: B008
        with self._open(span) as (text, raw):
            for _ in range(0 if span.start else self.header.lines):
                text.readline()
            line = 1 + (span.lines_before or self.header.lines)
            position = 0
            whole = pending = ""
            while fresh := text.read(BLOCK_CHARACTERS * (1 + len(self.header.names) // 2048)):
                fresh += text.readline(MAX_RECORD_CHARACTERS)
                if len(fresh) - fresh.rfind("\n") > MAX_RECORD_CHARACTERS:
                    raise InputError(f"{self.location} has a line over the limit of 16 million characters.")
                line += whole.count("\n")
                whole, pending = self._cut(pending + fresh + ("" if fresh.endswith("\n") else "\n"))
                if whole:
                    yield Block(whole, line, raw.tell() - position)
                    position = raw.tell()
                if len(pending) > MAX_RECORD_CHARACTERS:
                    break
            if pending:
                line += whole.count("\n")
                raise OpenQuoteError(
                    f"Line {line:,} of {self.location} opens a quote that is not closed where a cell ends. "
                    'Close it, or write a quote inside a quoted cell as "".'
                )

    def _cut(self, text: str) -> tuple[str, str]:
        """Whole records, and the rest. Arrow would let a stray quote swallow the rows after it."""
        if '"' not in text or _is_tidy(text, self.header.delimiter):
            return text, ""
        if self.header.delimiter != " " and ' "' in text:
            text = self._padded_quote.sub(r"\1", text)
        records = self._records.match(text)
        end = records.end() if records else 0
        return text[:end], text[end:]

    def parse(self, block: Block) -> dict[str, pa.Array]:
        """The block's cells by column, without surrounding spaces or blank rows."""
        names = self.header.names
        mark = self.header.delimiter
        data = block.text.encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
                pyarrow.csv.ParseOptions(
                    delimiter=mark,
                    newlines_in_values=True,
                    invalid_row_handler=lambda row: "error" if row.text.strip(f'{SPACES}{mark}"') else "skip",
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
            )
        except pa.ArrowInvalid as error:
            raise InputError(self._ragged(block) or f"Cannot read {self.location}: {error}") from None
        columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table]
        return dict(zip(names, _without_blank_rows(list(map(trimmed, columns))), strict=True))

    def _ragged(self, block: Block) -> str | None:
        width = len(self.header.names)
        for first, _, cells in records(block.text, self.header.delimiter):
            if len(cells) != width:
                return (
                    f"Line {block.line + first:,} of {self.location} has {len(cells)} cells, but "
                    f"{'`names`' if self.options.names else 'the header'} has {width}. Mend or remove that "
                    "line; if the table is being split wrongly, set `delimiter` or `skip_rows`."
                )
        return None


def _is_tidy(lines: str, delimiter: str) -> bool:
    """Whether every quote opens a cell, closes one, or is doubled within one. That is the usual case."""
    data = np.frombuffer(lines.encode(), np.uint8)
    quotes = np.flatnonzero(data == ord('"'))
    # The text ends with a line end, which also stands before its first byte.
    neighbours = np.concatenate([data[quotes[::2] - 1], data[quotes[1::2] + 1]]).tobytes()
    return len(quotes) % 2 == 0 and not neighbours.translate(None, f'"\n{delimiter}'.encode())


def trimmed(cells: pa.Array) -> pa.Array:
    # Seeing that there is nothing to trim is far quicker than trimming.
    if may_start_with(cells, SPACES) or may_end_with(cells, SPACES):
        return pc.utf8_trim(cells, SPACES)
    return cells


def _without_blank_rows(columns: list[pa.Array]) -> list[pa.Array]:
    blank = np.ones(len(columns[0]), bool)
    for column in columns:
        blank &= pc.binary_length(column).to_numpy() == 0
        if not blank.any():
            return columns
    return [column.filter(~blank) for column in columns]
