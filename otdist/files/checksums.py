"""Checksums for what otdist writes and later reads back. They guard against accidents, not against forgery."""

from typing import Any

_MARK = b"otdist xxh3 "
_DIGITS = 16
BLANK_SEAL = _MARK + b"0" * _DIGITS
"""Keeps the place for a file's own checksum, wherever its format allows a comment."""


def checksum(data: Any) -> int:
    """XXH3-64 of bytes or a contiguous array. It is never 0, which is left to stand for no file."""
    import xxhash

    return xxhash.xxh3_64_intdigest(data) or 1


def sealed(content: bytes, name: str) -> bytes:
    """`content` with its last `BLANK_SEAL` filled in. The seal covers `name`, so no file can pass for another."""
    at = content.rindex(BLANK_SEAL)
    return b"".join([memoryview(content)[:at], seal_of(content, at, name), content[at + len(BLANK_SEAL) :]])


def has_seal(content: bytes) -> bool:
    return _MARK in content


def is_intact(content: bytes, name: str) -> bool:
    """Whether these are the very bytes that were sealed under this name."""
    at = content.rfind(_MARK)
    return at >= 0 and content.startswith(seal_of(content, at, name), at)


def seal_of(content: bytes, at: int, name: str) -> bytes:
    """What belongs at the place `at`."""
    view = memoryview(content)
    parts = checksum(view[:at]), checksum(view[at + len(BLANK_SEAL) :]), name
    return _MARK + b"%016x" % checksum(ascii(parts).encode())
