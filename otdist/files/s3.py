"""s3fs, wrapped where its defaults would mislead a job that many processes share."""

import time
from contextlib import suppress
from functools import partial
from typing import Any

from aiohttp import ClientError as TransferError
from botocore import exceptions as boto
from fsspec.asyn import sync
from fsspec.caching import ReadAheadCache, register_cache
from s3fs import S3FileSystem

from .redaction import one_line
from .remote import Remote

_LEAST_AHEAD = 2**16
_MOST_AHEAD = 2**24
_OUTAGES = boto.ConnectionError, boto.HTTPClientError, boto.IncompleteReadError, boto.CredentialRetrievalError
_EXPIRED = "ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired", "RequestExpired"
_SECONDS_BETWEEN_CONFLICTS = 0.1, 0.3, 1, 3
_SECONDS_FOR_A_RIVAL = 1.0


class _Conflict(ConnectionError):
    """Another write to the same key was under way."""


class _Unimplemented(ConnectionError):
    """The server lacks something that the request needs."""


class _GrowingReadAhead(ReadAheadCache):
    """Reads far ahead only while each read follows the last. s3fs would fetch 50 MB for a header or a Parquet page."""

    name = "otdist-growing-readahead"
    blocksize: int

    def _fetch(self, start: int, end: int) -> bytes:
        if not self.start <= start <= self.end:
            self.blocksize = _LEAST_AHEAD
        elif end > self.end:
            self.blocksize = min(2 * self.blocksize, _MOST_AHEAD)
        return super()._fetch(start, end)


register_cache(_GrowingReadAhead, clobber=True)


class S3(Remote):
    def __init__(self) -> None:
        # Other processes write too, so no listing stays true. With more concurrency, s3fs sends a HEAD before each GET.
        super().__init__(S3FileSystem(use_listings_cache=False, max_concurrency=1))

    def translate(self, error: Exception) -> Exception:
        """A fault that the user must put right, such as missing credentials, becomes a `PermissionError`."""
        if isinstance(error, (*_OUTAGES, TransferError)):
            return ConnectionError(f"S3 does not answer: {_line(error)}")
        if isinstance(error, boto.TokenRetrievalError | boto.UnauthorizedSSOTokenError) or (
            isinstance(error, RuntimeError) and "still expired" in str(error)
        ):
            return _expired(_line(error))
        if isinstance(error, boto.NoCredentialsError):
            return PermissionError(
                "no S3 credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
            )
        if isinstance(error, boto.ParamValidationError):
            return PermissionError("that is not a valid S3 bucket and key")
        if isinstance(error, boto.BotoCoreError):
            return PermissionError(_line(error))
        if not isinstance(answer := error.__cause__, boto.ClientError):
            return error
        code = answer.response["Error"].get("Code")
        status = answer.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        # An answer to HEAD has no body, so an expired token is a bare 400.
        if code in _EXPIRED or code == "400":
            return _expired(code)
        if code == "NotImplemented" or status == 501:
            return _Unimplemented(f"S3 failed: {_line(answer)}")
        if code in ("ConditionalRequestConflict", "OperationAborted"):
            return _Conflict(f"S3 failed: {_line(answer)}")
        if status >= 500 or status == 429:
            return ConnectionError(f"S3 failed: {_line(answer)}")
        if code == "NoSuchBucket":
            return PermissionError("the bucket does not exist")
        if isinstance(error, PermissionError):
            return PermissionError(f"S3 refused access ({code}). Check the credentials, and what they may do")
        return error

    def pipe_file(self, path: str, value: bytes, mode: str = "overwrite", **options: Any) -> None:
        """Write an object. The mode "create" refuses to replace one, if the server has conditional writes.

        Without them, this writes anyway and waits for any rival, so the caller must read the object back.
        """
        write = partial(self._translating(self.files.pipe_file), path, value, **options)
        for seconds in _SECONDS_BETWEEN_CONFLICTS:
            try:
                return write(mode=mode)
            except _Conflict:
                time.sleep(seconds)
            except _Unimplemented:
                if mode != "create":
                    raise
                write()
                return time.sleep(_SECONDS_FOR_A_RIVAL)
        return write(mode=mode)

    def isfile(self, path: str) -> bool:
        """s3fs would go on to ask whether it is a folder."""
        bucket, key, _ = self.files.split_path(path)
        with suppress(FileNotFoundError):
            return bool(key and self.call_s3("head_object", Bucket=bucket, Key=key))
        return False

    def names_in(self, path: str) -> set[str] | None:
        """What a folder holds; None if that takes more than one request, or may not be listed."""
        bucket, key, _ = self.files.split_path(path)
        prefix = f"{key}/" if key else ""
        try:
            page = self.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, Delimiter="/")
        except PermissionError:
            return None
        paths = [each["Key"] for each in page.get("Contents", ())] + [
            each["Prefix"] for each in page.get("CommonPrefixes", ())
        ]
        return None if page.get("IsTruncated") else {each.removeprefix(prefix).rstrip("/") for each in paths}

    def object_store_settings(self, path: str) -> dict[str, str]:
        """The server and the credentials that s3fs has found, as deltalake takes them. It would find others."""
        client = self._translating(lambda: self.files.s3)().meta
        settings = {"aws_region": client.region_name if client.region_name != "aws-global" else "us-east-1"}
        if client.endpoint_url.endswith(("s3.amazonaws.com", f"s3.{client.region_name}.amazonaws.com")):
            # botocore follows a bucket to its region, and deltalake does not.
            with suppress(PermissionError):
                bucket = self.call_s3("head_bucket", Bucket=self.files.split_path(path)[0])
                settings["aws_region"] = bucket.get("BucketRegion", settings["aws_region"])
        else:
            settings["aws_endpoint_url"] = client.endpoint_url
            settings["aws_allow_http"] = str(client.endpoint_url.startswith("http:")).lower()
        if self.files.anon:
            return settings | {"aws_skip_signature": "true"}
        names = "aws_access_key_id", "aws_secret_access_key", "aws_session_token"
        given = self.files.key, self.files.secret, self.files.token
        values = [
            value or self.files.client_kwargs.get(name) for name, value in zip(names, given, strict=True)
        ]
        if not values[0]:
            values = self._translating(sync)(self.files.loop, self._found_credentials)
        return settings | {name: value for name, value in zip(names, values, strict=False) if value}

    async def _found_credentials(self) -> Any:
        if (credentials := await self.files.session.get_credentials()) is None:
            raise boto.NoCredentialsError
        return await credentials.get_frozen_credentials()

    def glob(self, pattern: str, detail: bool = False) -> Any:
        """For `**`, s3fs lists the keys at every depth at once, which is quicker and hides no failure."""
        glob = self._translating(self.files.glob) if "**" in pattern else super().glob
        return glob(pattern, detail=detail)

    def _open_file(self, path: str, mode: str) -> Any:
        if mode != "rb":
            return self.files.open(path, mode)
        return self.files.open(path, mode, block_size=_LEAST_AHEAD, cache_type=_GrowingReadAhead.name)

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        """S3 has no folders, and s3fs would create a bucket whose name was mistyped."""

    def mv(self, source: str, target: str, **options: Any) -> None:
        """Objects only: s3fs would try to copy the folders too, and fail."""
        if not options.get("recursive"):
            self.cp_file(source, target)
            self.rm_file(source)
            return
        if not (paths := self.find(source)):
            raise FileNotFoundError(source)
        self.copy(paths, [target + path.removeprefix(source) for path in paths])
        self.rm(source, recursive=True)


def _expired(cause: str) -> ConnectionError:
    # A retry then looks the credentials up again.
    S3FileSystem.clear_instance_cache()
    return ConnectionError(
        f"S3's credentials seem to have expired ({cause}). Renew them, and the same command resumes"
    )


def _line(error: Exception) -> str:
    return one_line(str(error))
