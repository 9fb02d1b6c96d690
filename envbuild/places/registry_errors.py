"""Turns a registry's failed responses into errors that quote the registry's own message."""

import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any

import requests

from envbuild import request_errors
from envbuild.errors import EnvbuildError, Refused, Unavailable

_LONGEST_MESSAGE = 400


class Transient(Unavailable):
    """A failure that is worth another try. `wait` is the pause that the registry asked for, in seconds."""

    def __init__(self, code: str, message: str, hint: str, wait: float = 0) -> None:
        super().__init__(code, message, hint)
        self.wait = wait
        # Retry loops can be nested. The inner loop sets this when it gives up, so the outer loop gives up too.
        self.is_given_up = False


class Blocked(Unavailable):
    """The tag exists, but a policy of the registry forbids pulling it or writing it again."""


def check(response: requests.Response, who: str, registry: str) -> None:
    """Raises unless the response is a success. `who` names its sender: the registry, or its token service."""
    if not response.ok:
        raise _refusal(response, who, registry)
    # Only a 200 can be a maintenance page. Quay labels its real answers to writes, 201 and 202, as HTML too.
    is_html = response.headers.get("Content-Type", "").startswith("text/html")
    if is_html and response.status_code == HTTPStatus.OK:
        raise _not_a_registry(response, who)


def check_write(response: requests.Response, who: str, registry: str) -> None:
    check(response, who, registry)
    if response.status_code != HTTPStatus.OK:
        return
    # A registry answers a write with 201 or 202. A 200 may come from a proxy, or from a redirect that became a read.
    was_redirected = bool(response.history)
    if was_redirected or "Docker-Content-Digest" not in response.headers:
        raise _not_a_registry(response, who)


def json_of(response: requests.Response, who: str, required_key: str | None = None) -> dict[str, Any]:
    """The JSON object in the response. Anything else, or an object without `required_key`, is an error."""
    with suppress(ValueError, TypeError):
        data = dict(response.json())
        if not required_key or required_key in data:
            return data
    raise _not_a_registry(response, who)


def _not_a_registry(response: requests.Response, who: str) -> Transient:
    message = f"{who} answered with a page that is not a registry's: {_message_in(response)}"
    return Transient("registry-error", message, "It may be down for maintenance, or a proxy may be in the way.")


def _refusal(response: requests.Response, who: str, registry: str) -> EnvbuildError:
    status = response.status_code
    message = f"{who} answered {status}: {_message_in(response)}"
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return Unavailable("registry-denied", message, f"Run `docker login {registry}`, and check your rights.")
    if status == HTTPStatus.NOT_FOUND:
        return Refused("registry-error", message, "Create the repository first.")
    if status == HTTPStatus.PRECONDITION_FAILED:
        hint = (
            "A policy of the registry's project forbids this. "
            "Sign or scan the image, and check that the channel's tag is not immutable."
        )
        return Blocked("registry-policy", message, hint)
    if status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        hint = "Try again later, or read the registry's log."
        return Transient("registry-error", message, hint, wait=_retry_after(response))
    return Unavailable("registry-error", message, "Check the registry's log and its rules for tags.")


def _message_in(response: requests.Response) -> str:
    """The registry's list of errors, or else the text of its page, as one short sentence."""
    try:
        text = "; ".join(f"{error['code']}: {error.get('message', '')}" for error in response.json()["errors"])
    except (ValueError, KeyError, TypeError):
        text = re.sub(r"<[^>]*>", " ", response.content.decode(errors="replace"))
    one_line = " ".join(text.split())
    message = one_line[:_LONGEST_MESSAGE] or response.reason
    return message.rstrip(".") + "."


def _retry_after(response: requests.Response) -> float:
    """The seconds to wait. The header holds either a number of seconds or a date."""
    header = response.headers.get("Retry-After", "")
    if header.isdecimal():
        return int(header)
    with suppress(ValueError):
        return parsedate_to_datetime(header).timestamp() - time.time()
    return 0


def unreachable(error: requests.RequestException, registry: str, timeout: float) -> Unavailable:
    hint = (
        f"Check the network. A private CA goes in /etc/docker/certs.d/{registry}/ca.crt; "
        "a registry with no TLS goes in ENVBUILD_INSECURE_REGISTRIES."
    )
    reason = request_errors.reason(error, timeout).rstrip(".")
    message = f"Cannot reach the registry {registry}: {reason}."
    # Another try would meet the same certificate.
    if "CERTIFICATE" in message:
        return Unavailable("no-registry", message, hint)
    return Transient("no-registry", message, hint)
