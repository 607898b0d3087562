"""s3fs, changed where its defaults would mislead a job that many processes share."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any

from aiohttp import ClientError as TransferError
from botocore import exceptions as boto
from fsspec.asyn import sync_wrapper
from fsspec.caching import ReadAheadCache
from s3fs import S3FileSystem

from .location import without_secrets

_LEAST_AHEAD, _MOST_AHEAD = 2**16, 2**24
_OUTAGES = boto.ConnectionError, boto.HTTPClientError, boto.IncompleteReadError, boto.CredentialRetrievalError


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raise `ConnectionError` for what may pass, and `PermissionError` for what the user must put right."""
    try:
        yield
    except (*_OUTAGES, TransferError) as error:
        raise ConnectionError(f"S3 does not answer: {_line(error)}") from None
    except boto.NoCredentialsError:
        raise PermissionError(
            "no S3 credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
        ) from None
    except boto.ParamValidationError:
        raise PermissionError("that is not a valid S3 bucket and key") from None
    except boto.BotoCoreError as error:
        raise PermissionError(_line(error)) from None
    except OSError as error:
        if isinstance(error.__cause__, boto.ClientError) and (plain := _answered(error, error.__cause__)):
            raise plain from None
        raise


def _answered(error: OSError, answer: Any) -> OSError | None:
    code = answer.response["Error"].get("Code")
    status = answer.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    if status >= 500 or status == 429:
        return ConnectionError(f"S3 failed: {_line(answer)}")
    if code == "NoSuchBucket":
        return PermissionError("the bucket does not exist")
    # An answer to HEAD has no body, so an expired token is a bare 400.
    if isinstance(error, PermissionError) or code == "400":
        return PermissionError(f"S3 refused access ({code}). Check the credentials, and what they may do")
    return None


def _line(error: Exception) -> str:
    return " ".join(map(without_secrets, str(error).split()))


class _GrowingReadAhead(ReadAheadCache):
    """Reads far ahead only while reads follow on: s3fs would fetch 50 MB for a header or a Parquet page."""

    def _fetch(self, start: int, end: int) -> bytes:
        if not self.start <= start <= self.end:
            self.blocksize = _LEAST_AHEAD
        elif end > self.end:
            self.blocksize = min(2 * self.blocksize, _MOST_AHEAD)
        with plain_errors():
            return super()._fetch(start, end)


class S3(S3FileSystem):
    def __init__(self, **options: Any) -> None:
        # Other processes write too, so no listing stays true. Above 1, every GET is preceded by a HEAD.
        super().__init__(**options | {"use_listings_cache": False, "max_concurrency": 1})

    async def _call_s3(self, *arguments: Any, **options: Any) -> Any:
        with plain_errors():
            return await super()._call_s3(*arguments, **options)

    call_s3 = sync_wrapper(_call_s3)

    async def _lsdir(self, *arguments: Any, **options: Any) -> Any:
        with plain_errors():
            return await super()._lsdir(*arguments, **options)

    async def _cat_file(self, *arguments: Any, **options: Any) -> bytes:
        with plain_errors():
            return await super()._cat_file(*arguments, **options)

    async def _isfile(self, path: str) -> bool:
        """fsspec takes any failure for a no."""
        try:
            return (await self._info(path))["type"] == "file"
        except FileNotFoundError:
            return False

    def _walk(self, *arguments: Any, **options: Any) -> AsyncIterator[Any]:
        """fsspec would leave a folder that it failed to list out of a glob, and so rows out of a table."""
        return super()._walk(*arguments, **options | {"on_error": _raise_unless_absent})

    def _open(self, path: str, mode: str = "rb", **options: Any) -> Any:
        file = super()._open(path, mode, **options)
        if mode == "rb":
            file.cache = _GrowingReadAhead(_LEAST_AHEAD, file.cache.fetcher, file.size)
        return file

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        """S3 has no folders, and s3fs would create a bucket whose name was mistyped."""

    def mv(self, source: str, target: str, **options: Any) -> None:
        """Objects only: s3fs would try to copy the folders too, and fail."""
        if not (paths := self.find(source)):
            raise FileNotFoundError(source)
        self.copy(paths, [target + path.removeprefix(source) for path in paths])
        self.rm(source, recursive=True)


def _raise_unless_absent(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error
