"""Word vectors from a word2vec or GloVe file, or from a Hugging Face model."""

import io
import os
import re
import zlib
from collections.abc import Container, Iterable, Iterator
from typing import IO

import numpy as np

from ..files.location import Location, PathOrUrl, reading
from .bags import WordVectors, count_words

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE_NAME = re.compile(r"\.(txt|vec|bin|gz|bz2|xz|zip)$", re.IGNORECASE)
_BINARY = re.compile(r"\.bin(\.\w+)?$", re.IGNORECASE)
_HEADER = re.compile(r"\s*(\d+)\s+([1-9]\d{0,5})\s*")
_BLOCK = 2**20

Entries = Iterator[tuple[str, np.ndarray]]


def load_vectors(source: PathOrUrl, words: Iterable[str] | None = None) -> WordVectors:
    """Vectors by word, for `word_movers_distance` and `nearest_documents`.

    Args:
        source: A file, perhaps compressed: word2vec's binary format if it is named .bin, and else word2vec's or
            GloVe's text. Or a Hugging Face model's folder, or its name on the hub as "owner/model"; a word's vector is
            then the mean of its tokens' input embeddings, and the model is not run.
        words: Keep only these, which spares most of the time and memory of a large file.

    Returns:
        A mapping from each word to its vector.

    Examples:
        >>> with open("vectors.txt", "w") as file:
        ...     print("cat 1 0", file=file)
        >>> load_vectors("vectors.txt")["cat"].tolist()
        [1.0, 0.0]
    """
    wanted = None if words is None else count_words(words, "words")
    location = Location.of(source)
    if is_hub_name(source) or (location.is_local and os.path.isdir(location.path)):
        from .embedding_table import EmbeddingTable

        table = EmbeddingTable(os.fspath(source) if is_hub_name(source) else location.path)
        return table if wanted is None else {word: table[word] for word in wanted if word in table}
    vectors: dict[str, np.ndarray] = {}
    with (
        reading(location, OSError, EOFError, ValueError, zlib.error),
        location.fs.open(location.path, "rb", compression="infer") as file,
    ):
        for word, vector in (_binary if _BINARY.search(location.path) else _text)(file, wanted):
            if not np.isfinite(vector).all():
                raise ValueError(f"the vector of {word!r} is not finite")
            vectors.setdefault(word, vector)
    return vectors


def is_hub_name(source: PathOrUrl) -> bool:
    """A mistyped path must not be sent to the hub."""
    if not isinstance(source, str) or not _HUB_NAME.fullmatch(source):
        return False
    return not _FILE_NAME.search(source) and not os.path.exists(os.path.dirname(source))


def _text(file: IO[bytes], wanted: Container[str] | None) -> Entries:
    lines = _lines(file)
    number, line = next(lines, (0, ""))
    if header := _HEADER.fullmatch(line):
        promised, width = map(int, header.groups())
        number, line = next(lines, (number + 1, ""))
    else:
        width = len(_fields(line)) - 1
    if width < 1 or not line:
        raise ValueError("it does not start with a word and its numbers, separated by spaces")
    # The first and last lines are always parsed, which exposes another format or a download that stopped.
    word, vector = _entry(number, line, width)
    if wanted is None or word in wanted:
        yield word, vector
    count = 1
    for number, line in lines:
        count += 1
        if wanted is None or line.partition(" ")[0] in wanted:
            word, vector = _entry(number, line, width)
            if wanted is None or word in wanted:
                yield word, vector
    _entry(number, line, width)
    if header and count != promised:
        raise ValueError(f"its first line promises {promised:,} words, but it has {count:,}")


def _lines(file: IO[bytes]) -> Iterator[tuple[int, str]]:
    """Those that are not blank, with their numbers. Only ASCII blanks count, since the others occur in words."""
    try:
        for number, line in enumerate(io.TextIOWrapper(file, "utf-8-sig"), 1):
            if stripped := line.replace("\t", " ").strip(" \n"):
                yield number, stripped
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text. Save it as that or, if it is binary, name it .bin") from None


def _fields(line: str) -> list[str]:
    return [field for field in line.split(" ") if field]


def _entry(number: int, line: str, width: int) -> tuple[str, np.ndarray]:
    fields = _fields(line)
    # A few of GloVe's words hold spaces.
    word = fields[:-width]
    values = fields[-width:]
    if not word or (len(word) > 1 and re.fullmatch(r"[-+]?\.?\d[\d.eE+-]*", word[-1])):
        raise ValueError(f"line {number:,} has {len(fields) - 1} values after its word, and not {width}")
    try:
        return " ".join(word), np.array(values, np.float64)
    except ValueError as error:
        raise ValueError(f"line {number:,} is not a word and {width} numbers: {error}") from None


def _binary(file: IO[bytes], wanted: Container[str] | None) -> Entries:
    if not (header := _HEADER.fullmatch(file.readline(100).decode("latin-1"))):
        raise ValueError("word2vec's binary format starts with the numbers of words and of dimensions")
    count, width = map(int, header.groups())
    block = b""
    start = 0
    size = 4 * width
    for done in range(count):
        while (space := block.find(b" ", start)) < 0 or space + size >= len(block):
            if len(block) - start > _BLOCK + size or not (more := file.read(_BLOCK)):
                raise ValueError(f"it ends or is damaged after {done:,} of its {count:,} words")
            block = block[start:] + more
            start = 0
        # The original tool cuts long words short, even in mid-character.
        word = block[start:space].lstrip(b"\n").decode(errors="replace")
        if not done and re.fullmatch(rb"[-+.\deE\s]{8,}", block[space : space + size]):
            raise ValueError("it is text, so its name must not end in .bin")
        if wanted is None or word in wanted:
            yield word, np.frombuffer(block, "<f4", width, space + 1).copy()
        start = space + 1 + size
    if (block[start:] + file.read(_BLOCK)).strip():
        raise ValueError(f"it goes on after the {count:,} words that its first line promises")
