"""A Hugging Face model's table of input embeddings, as vectors of whole words."""

import json
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError

try:
    import ml_dtypes  # noqa: F401 (gives NumPy bfloat16)
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError
    from safetensors import SafetensorError, safe_open
    from tokenizers import Tokenizer
except ImportError:
    raise InputError("Reading a Hugging Face model needs otdist's `text` extra") from None

_WEIGHTS = "model.safetensors"
_TABLES = ("word_embeddings", "wte", "shared", "embed_tokens", "tok_embeddings")


class EmbeddingTable:
    """A word's vector is the mean of its tokens' rows. A word that needs the unknown token has none."""

    def __init__(self, model: str) -> None:
        """`model` is a folder's absolute path or a name on the hub."""
        self._model = model
        try:
            description = self._file("tokenizer.json").read_text(encoding="utf-8")
            self._tokenizer = Tokenizer.from_str(description).compile()
            self._table = self._read_table()
        except (OSError, ValueError, SafetensorError) as error:
            raise InputError(f"Cannot read the model {model}: {error}") from None
        splitter = json.loads(description)["model"]
        token = splitter.get("unk_token")
        self._unknown = self._tokenizer.token_to_id(token) if token else splitter.get("unk_id")

    def __contains__(self, word: Any) -> bool:
        return isinstance(word, str) and bool(self._tokens(word))

    def __getitem__(self, word: str) -> np.ndarray:
        if not (tokens := self._tokens(word)):
            raise KeyError(word)
        if max(tokens) >= len(self._table):
            raise InputError(f"The tokenizer of {self._model} has more tokens than its table has rows")
        return self._table[tokens].astype(np.float32).mean(axis=0)

    def __repr__(self) -> str:
        return f"EmbeddingTable({self._model!r}, dimensions={self._table.shape[1]})"

    def _tokens(self, word: str) -> list[int]:
        # Byte-level tokenizers know a word's start by the space before it.
        tokens = self._tokenizer.encode(
            f" {word}", add_special_tokens=False, padding=None, truncation=None
        ).ids
        return [] if self._unknown in tokens else tokens

    def _file(self, name: str) -> Path:
        if os.path.isabs(self._model):
            if (path := Path(self._model, name)).is_file():
                return path
        else:
            with suppress(RemoteEntryNotFoundError):
                return Path(hf_hub_download(self._model, name))
        raise _Absent(f"it has no {name}")

    def _read_table(self) -> np.ndarray:
        try:
            path = self._file(_WEIGHTS)
        except _Absent:
            path = self._shard()
        with safe_open(path, "numpy") as weights:
            return weights.get_tensor(_table_name(weights.keys()))

    def _shard(self) -> Path:
        try:
            shards = json.loads(self._file(f"{_WEIGHTS}.index.json").read_bytes()).get("weight_map", {})
        except _Absent:
            raise _Absent(f"it has no {_WEIGHTS}, and pickled weights are never read") from None
        return self._file(os.path.basename(shards[_table_name(shards)]))


class _Absent(FileNotFoundError):
    """The model has no such file, as opposed to the hub being out of reach."""


def _table_name(names: Collection[str]) -> str:
    for table in _TABLES:
        if found := [name for name in names if f".{name}".endswith(f".{table}.weight")]:
            return min(found, key=len)
    raise ValueError(f"none of its tensors has the name of an embedding table: {', '.join(_TABLES)}")
