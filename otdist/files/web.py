"""fsspec's HTTP, changed so that an outage is not taken for a file that is not there."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import aiohttp
from fsspec.implementations.http import HTTPFileSystem

from .location import without_secrets

_PASSING_STATUSES = 408, 429


@contextmanager
def _plain_errors(url: str) -> Iterator[None]:
    """Raise `ConnectionError` for what may pass. aiohttp's own messages repeat a signed query."""
    shown = without_secrets(url)
    try:
        yield
    except (aiohttp.ClientError, FileNotFoundError, TimeoutError) as error:
        cause = error.__cause__ if isinstance(error, FileNotFoundError) else error
        if isinstance(cause, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError | TimeoutError):
            raise ConnectionError(f"The server of {shown} does not answer ({type(cause).__name__})") from None
        if not isinstance(cause, aiohttp.ClientResponseError):
            raise
        kind = (
            ConnectionError if cause.status >= 500 or cause.status in _PASSING_STATUSES else FileNotFoundError
        )
        raise kind(f"The server of {shown} answered {cause.status} {cause.message}") from None


class Web(HTTPFileSystem):
    async def _info(self, url: str, **options: Any) -> Any:
        with _plain_errors(url):
            return await super()._info(url, **options)

    async def _exists(self, path: str, **options: Any) -> bool:
        try:
            await self._info(path, **options)
        except FileNotFoundError:
            return False
        return True

    async def _ls_real(self, url: str, *arguments: Any, **options: Any) -> Any:
        with _plain_errors(url):
            return await super()._ls_real(url, *arguments, **options)

    async def _cat_file(self, url: str, *arguments: Any, **options: Any) -> bytes:
        with _plain_errors(url):
            return await super()._cat_file(url, *arguments, **options)

    def _open(self, path: str, *arguments: Any, **options: Any) -> Any:
        file = super()._open(path, *arguments, **options)
        file.read = _plain_errors(path)(file.read)
        return file
