"""Percent-encodes the login in a proxy's URL.

Users write a password such as `a/b#c` into `https_proxy` as it is. A client cannot parse that URL, and requests and
apt then print it, with the password. So every client and child process is given the encoded form.
"""

import os
from collections.abc import Mapping
from urllib.parse import quote

from envbuild.model.urls import Url

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")


def quote_proxy_login(proxy: str) -> str:
    """A URL whose login is already encoded stays the same."""
    if "@" not in proxy:
        return proxy
    url = Url.parse(proxy if "://" in proxy else f"http://{proxy}")
    if not url.login:
        return url.address
    login = ":".join(quote(os.fsencode(part), safe="") for part in url.login)
    return url.address.replace("://", f"://{login}@", 1)


def quote_proxy_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """A copy of the environment, for a child process or a container."""
    copy = dict(environment)
    for name, value in copy.items():
        if name.lower() in _PROXY_VARIABLES:
            copy[name] = quote_proxy_login(value)
    return copy
