"""When two rows are the same, although one has been through a CSV file or a spreadsheet."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..kernels.cpu.counting import hash_words, scramble
from .readers.csv.cell_statistics import MISSING
from .values import holds, kind_of, level_codes, numbers, vectors

# pandas reads None as missing too.
_MARKERS = (*MISSING, "None")


def plain_words(words: pa.Array) -> pa.Array:
    """Text without what saving may add or drop: outer blanks, an apostrophe, a missing marker, a code's zeros."""
    text = pc.replace_substring(words.cast(pa.large_string()).fill_null(""), "\r\n", "\n")
    # Accents and spaces have more than one spelling in Unicode.
    text = pc.utf8_normalize(text, "NFKD")
    text = pc.utf8_trim_whitespace(pc.utf8_ltrim(pc.utf8_trim_whitespace(text), "'"))
    text = pc.replace_substring_regex(text, r"^0*(\d+)(?:\.0)?$", r"\1", max_replacements=1)
    return pc.if_else(pc.is_in(text, pa.array(_MARKERS, pa.large_string())), "", text)


def column_digests(array: pa.Array, like: pa.DataType, column: int) -> np.ndarray:
    """64 bits for each value, read as one of a column of type `like`. A row's digest is their sum.

    Fractions count to float32's precision, since programs write them with different numbers of digits.
    """
    if holds(kind_of("", like)) == "text":
        return scramble(word_hashes(array), column)
    width = getattr(like, "list_size", 0)
    with np.errstate(over="ignore"):
        values = vectors(array, width) if width else numbers(array)
        values = values.astype(np.float32 if width or pa.types.is_floating(like) else np.float64)
    # Adding zero makes -0 and 0 one value, and NaNs differ in their bits.
    values = np.where(np.isnan(values), np.nan, values.astype(np.float64) + 0.0)
    bits = values.view(np.uint64)
    if width:
        bits = (
            scramble((bits + np.arange(width, dtype=np.uint64)).ravel(), column)
            .reshape(-1, width)
            .sum(axis=1)
        )
    return scramble(bits, column)


def word_hashes(array: pa.Array, as_written: bool = False) -> np.ndarray:
    if pa.types.is_dictionary(array.type):
        levels = pa.concat_arrays([array.dictionary.cast(pa.string()), pa.nulls(1, pa.string())])
        return word_hashes(levels, as_written).take(level_codes(array))
    words = array.cast(pa.large_string()).fill_null("") if as_written else plain_words(array)
    _, offsets, text = words.buffers()
    bounds = np.frombuffer(offsets, np.int64)[words.offset :][: len(words) + 1]
    return hash_words(bounds, np.frombuffer(text or b"", np.uint8))
