"""The passwords and signatures that a URL may hold."""

import re

from .database_urls import DATABASE, without_password

# A password may hold a slash, as AWS's secret keys do, but a port is no password.
_USER = re.compile(r"(?<=://)([^/]*|[^/:@\[]*:(?!\d+/|:)[^@]*)@")
# Azure and Oracle put a container's name where other URLs have a user's.
_CONTAINER = re.compile(r"\b(abfss?|wasbs?|az|azure|oci|ocilake)://[\w$.-]{1,63}@$", re.IGNORECASE)
_SIGNATURE = re.compile(r"[?&](X-Amz-)?Signature=", re.IGNORECASE)
# As in `host=db password=x`, which someone may give in the place of a URL.
_LIBPQ_PASSWORD = re.compile(r"\s+password\s*=.*|\bpassword\s*=[^/]*\s\w+=.*", re.DOTALL)

_WEB_QUERY = re.compile(r"(\bhttps?://[^?]*)\?.*", re.IGNORECASE | re.DOTALL)
_SECRET_NAME = r"[\w.-]*(sig|signature|token|key|secret|password|passwd|pwd|credentials?|auth|sas)"
# Elsewhere a question mark is a glob's wildcard, as in `year=202?/month=1`, unless what follows reads as a query:
# it names a secret, has several parameters, ends the URL, or comes after a file's suffix.
_OTHER_QUERY = re.compile(
    rf"\?(?={_SECRET_NAME}=|[\w.-]+(=[^&]*)?&[\w.-]+=|[a-z][\w.-]{{2,}}=[^/*?]*$).*"
    r"|(?P<suffix>\.[a-z]\w*/?)\?[\w.-]+=.*",
    re.IGNORECASE | re.DOTALL,
)


def holds_credentials(url: str) -> bool:
    return _without_users(url) != url or bool(_SIGNATURE.search(url))


def without_secrets(url: str) -> str:
    """Without a password or a signed query."""
    if "://" not in url:
        return _LIBPQ_PASSWORD.sub("", url)
    if DATABASE.match(url):
        return without_password(url)
    return _OTHER_QUERY.sub(r"\g<suffix>", _WEB_QUERY.sub(r"\1", _without_users(url)))


def one_line(message: str) -> str:
    """Another library's message, without the secrets of the URLs in it."""
    return " ".join(map(without_secrets, message.split()))


def _without_users(url: str) -> str:
    return _USER.sub(lambda user: user[0] if _CONTAINER.search(url[: user.end()]) else "", url)
