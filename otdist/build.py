"""Which otdist this is. The version number alone does not change from one commit to the next."""

import hashlib
from functools import cache
from pathlib import Path

VERSION = "0.1.0"


@cache
def build_digest() -> str:
    """Of the library's source, whatever its line ends."""
    root = Path(__file__).parent
    digest = hashlib.sha256()
    for path in sorted(
        (*root.rglob("*.py"), *root.rglob("*.pyi"), *root.rglob("*.cu"), *root.rglob("*.cuh")),
        key=Path.as_posix,
    ):
        digest.update(f"{path.relative_to(root).as_posix()}\0{path.read_text(encoding='utf-8')}\0".encode())
    return digest.hexdigest()[:16]
