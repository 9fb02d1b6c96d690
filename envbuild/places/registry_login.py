"""Answers a registry's challenge with the login that Docker keeps for it."""

import base64
import re
from collections.abc import Callable
from typing import Any

import docker.auth
import docker.errors

from envbuild.errors import Unavailable

# Sends a request to a token service, and returns the JSON of the response.
# Its arguments are a method, a URL, and keyword arguments for `requests.request`.
AskService = Callable[[str, str, dict[str, Any]], dict[str, Any]]


def authorization(registry: str, challenge: str, scope: str, ask_service: AskService) -> str | None:
    """The Authorization header that answers `challenge`, which is the registry's WWW-Authenticate header."""
    login = _docker_login(registry)
    if challenge.lower().startswith("bearer"):
        return f"Bearer {_request_token(login, challenge, scope, ask_service)}"
    credentials = _credentials(login)
    if not credentials:
        return None
    encoded = base64.b64encode(b":".join(credentials)).decode()
    return f"Basic {encoded}"


def _credentials(login: dict[str, str]) -> tuple[bytes, bytes] | None:
    """The user and the password in UTF-8. Given text, requests would encode them as Latin-1."""
    if not login.get("username"):
        return None
    return login["username"].encode(), login.get("password", "").encode()


def _request_token(login: dict[str, str], challenge: str, scope: str, ask_service: AskService) -> str | None:
    parameters = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
    url = parameters.get("realm", "")
    service = parameters.get("service")
    scopes = _scopes_to_request(scope, parameters.get("scope", "").split())

    if refresh_token := login.get("identitytoken"):
        form = {
            "grant_type": "refresh_token",
            "refresh_token": refresh_token,
            "client_id": "envbuild",
            "service": service,
            "scope": " ".join(scopes),
        }
        answer = ask_service("POST", url, {"data": form})
    else:
        query = {"service": service, "scope": scopes}
        answer = ask_service("GET", url, {"params": query, "auth": _credentials(login)})
    return answer.get("token") or answer.get("access_token")


def _scopes_to_request(own_scope: str, challenge_scopes: list[str]) -> list[str]:
    """The caller's scope, and the challenge's scopes for other repositories, such as the source of a mount."""
    others = [scope for scope in challenge_scopes if _resource(scope) != _resource(own_scope)]
    return [own_scope, *others]


def _resource(scope: str) -> str:
    """The scope `repository:ml/train:pull,push` has the resource `repository:ml/train`."""
    return scope.rpartition(":")[0]


def _docker_login(registry: str) -> dict[str, str]:
    try:
        login = docker.auth.load_config().resolve_authconfig(registry) or {}
    except docker.errors.DockerException as error:
        message = f"Docker's credential helper failed for {registry}: {error}"
        raise Unavailable("registry-denied", message, "Repair it, or remove it from Docker's config.json.") from None
    # A credential helper writes `Username`, and config.json gives `username`.
    return {key.lower(): value for key, value in login.items()}
