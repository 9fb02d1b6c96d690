"""Decides which login and token go with each request to a source."""

import os
import re
from urllib.parse import urlsplit

import requests.utils

from envbuild.model.urls import Url


class Credentials:
    """A source's secrets are sent only to its own host, even if its index links to files on other hosts."""

    def __init__(self) -> None:
        # Each source's URL with its secrets, by address.
        self._sources: dict[str, Url] = {}

    def add_source(self, name: str, url: Url) -> tuple[str, str] | None:
        """Returns the source's login, which comes from its URL, from variables or from ~/.netrc, in that order."""
        login = url.login or _login_from_variables(name) or requests.utils.get_netrc_auth(url.address)
        self._sources[url.address] = Url(url.address, login, url.query)
        return login

    def with_secrets(self, url: Url) -> Url:
        """Fills in the login and the query, where the URL has none of its own."""
        source = self._closest_source(url)
        if source is None:
            return url
        return Url(url.address, url.login or source.login, url.query or source.query)

    def _closest_source(self, url: Url) -> Url | None:
        """One host may serve several sources with different logins. The longest common path decides."""
        # The copy lets other threads add sources meanwhile.
        sources = list(self._sources.values())
        on_same_host = [source for source in sources if _scheme_and_host(source) == _scheme_and_host(url)]
        return max(on_same_host, key=lambda source: _common_parts(source, url), default=None)


def _login_from_variables(source: str) -> tuple[str, str] | None:
    prefix = "ENVBUILD_SOURCE_" + re.sub(r"\W", "_", source).upper()
    password = os.environ.get(f"{prefix}_PASSWORD")
    if not password:
        return None
    return os.environ.get(f"{prefix}_USERNAME", "__token__"), password


def _scheme_and_host(url: Url) -> tuple[str, str]:
    parts = urlsplit(url.address)
    return parts.scheme, parts.netloc


def _common_parts(first: Url, second: Url) -> int:
    count = 0
    for first_part, second_part in zip(first.address.split("/"), second.address.split("/"), strict=False):
        if first_part != second_part:
            break
        count += 1
    return count
