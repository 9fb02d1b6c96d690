"""Splits a URL into the address, which is safe to show, and the secrets, which only its server may get."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote

# A host is recognized by its dot or its port, so that a piece of a password or of a path is not taken for a host.
_HOST = r"(?:(?:[\w-]+(?:\.[\w-]+)+|localhost|\[[0-9A-Fa-f:.]+\])(?::\d+)?)(?=[/?#]|$)"
_HOST_AFTER_LOGIN = rf"@(?:{_HOST}|[\w-]+:\d+(?=[/?#]|$))"


@dataclass(frozen=True)
class Url:
    address: str
    login: tuple[str, str] | None = field(default=None, repr=False)
    # The query is a secret too, because it may hold a token or a signature.
    query: str = field(default="", repr=False)

    @classmethod
    def parse(cls, text: str) -> "Url":
        """`text` must contain `://`. A password does not have to be percent-encoded."""
        scheme, _, rest = text.partition("://")
        if scheme == "file":
            return cls(text)
        user_info, rest = _split_login(rest)
        rest, _, _fragment = rest.partition("#")
        host_and_path, _, query = rest.partition("?")
        user, _, password = user_info.partition(":")
        login = (unquote(user), unquote(password)) if user_info else None
        return cls(f"{scheme}://{host_and_path}", login, query)

    def __str__(self) -> str:
        return self.address


def _split_login(text: str) -> tuple[str, str]:
    """Return `user:password` and the rest. urlsplit is not used, since it stops at a `/`, `?` or `#` in a password."""
    if "@" not in text or not re.match(r"[^/?#]*[:@]", text):
        return "", text
    if found := re.search(_HOST_AFTER_LOGIN, text):
        return text[: found.start()], text[found.start() + 1 :]
    if re.match(_HOST, text):
        # The @ is in the path: example.com:8080/feed@Release.
        return "", text
    login, _, rest = text.rpartition("@")
    return login, rest


def without_secrets(value: str) -> str:
    """Remove the login and the query from every URL in the text, so that an error message can quote it."""
    before, *urls = value.split("://")
    if not urls:
        return value
    return before + "".join(Url.parse(f"://{url}").address for url in urls)
