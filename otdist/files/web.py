"""Files on an HTTP server."""

import re
from typing import Any

import aiohttp
from fsspec.implementations.http import HTTPFileSystem

from .redaction import without_secrets
from .remote import Remote

_PASSING_STATUSES = 408, 429


class Web(Remote):
    # A question mark begins the query.
    wildcard = re.compile(r"[*[]")

    def __init__(self, url: str) -> None:
        super().__init__(HTTPFileSystem())
        self._server = f"The server of {without_secrets(url)}"

    def translate(self, error: Exception) -> Exception:
        """The messages are written anew, because aiohttp's own repeat the URL with any signed query."""
        cause = error.__cause__ if isinstance(error, FileNotFoundError) else error
        if isinstance(cause, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError | TimeoutError):
            return ConnectionError(f"{self._server} does not answer ({type(cause).__name__})")
        if not isinstance(cause, aiohttp.ClientResponseError):
            return error
        passing = cause.status >= 500 or cause.status in _PASSING_STATUSES
        kind = ConnectionError if passing else FileNotFoundError
        return kind(f"{self._server} answered {cause.status} {cause.message}")

    def find(self, url: str, detail: bool = False) -> Any:
        """Many servers refuse to list a folder whose files they serve."""
        try:
            return self._translating(self.files.find)(url, detail=detail)
        except FileNotFoundError:
            return {} if detail else []
