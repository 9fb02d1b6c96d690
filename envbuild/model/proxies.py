"""The proxies that the environment names."""

import os
from urllib.parse import quote

from envbuild.model.urls import Url


def quote_logins() -> None:
    """Percent-encodes them in place. requests and apt print a proxy's password if they cannot parse its URL."""
    for name, value in list(os.environ.items()):
        if name.lower() not in ("http_proxy", "https_proxy", "all_proxy"):
            continue
        if "@" in value:
            os.environ[name] = with_quoted_login(value)


def with_quoted_login(proxy: str) -> str:
    url = Url.parse(proxy if "://" in proxy else f"http://{proxy}")
    if not url.login:
        return url.address
    login = ":".join(quote(os.fsencode(part), safe="") for part in url.login)
    return url.address.replace("://", f"://{login}@", 1)
