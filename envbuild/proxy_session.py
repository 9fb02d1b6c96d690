"""The requests session that the clients of engines, registries and package sources share."""

from collections.abc import Mapping
from typing import Any

import requests

from envbuild.model.proxies import quote_proxy_login


class ProxySession(requests.Session):
    """Accepts a proxy whose password is not percent-encoded. requests reads the proxy variables in two places."""

    def merge_environment_settings(self, *arguments: Any, **options: Any) -> Any:
        """requests calls this before each request."""
        settings = super().merge_environment_settings(*arguments, **options)
        return {**settings, "proxies": _quote_logins(settings["proxies"])}

    def rebuild_proxies(self, prepared_request: Any, proxies: Any) -> Any:
        """requests calls this at each redirect, since `no_proxy` may cover the first host and not the next."""
        # The base method would also add the proxy's login header, and fail on a password that is not Latin-1.
        # The adapter adds that header anyway.
        return _quote_logins(requests.utils.resolve_proxies(prepared_request, proxies, self.trust_env))


def _quote_logins(proxies: Mapping[str, str]) -> dict[str, str]:
    return {scheme: quote_proxy_login(proxy) for scheme, proxy in proxies.items()}
