"""The passwords and signatures that a URL may hold."""

import re

# A password may hold a slash, as AWS's secret keys do, but a port is no password.
_USER = re.compile(r"(?<=://)([^/]*|[^/:@\[]*:(?!\d+/|:)[^@]*)@")
_QUERY = re.compile(r"\?.*=.*")
_SIGNATURE = re.compile(r"[?&](X-Amz-)?Signature=", re.IGNORECASE)


def holds_credentials(url: str) -> bool:
    return bool(_USER.search(url) or _SIGNATURE.search(url))


def without_secrets(url: str) -> str:
    """Without a password or a signed query."""
    return _QUERY.sub("", _USER.sub("", url)) if "://" in url else url
