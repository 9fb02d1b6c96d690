"""--sign and --key, and what goes with them."""

import getpass
import os
import sys
from typing import TYPE_CHECKING, Annotated

from typer import Option

from envbuild.errors import BadInput

if TYPE_CHECKING:
    from envbuild.model.trust import Keys

_VARIABLE = "ENVBUILD_VERIFY_KEY"

Sign = Annotated[str | None, Option("--sign", metavar="KEY", help="Sign with cosign: a key file, or a KMS address.")]
Key = Annotated[
    list[str] | None,
    Option("--key", metavar="PUB", help=f"Accept only what this key has signed; default: {_VARIABLE}. Repeatable."),
]
Vouch = Annotated[bool, Option("--vouch", help="With --sign: also sign what came unsigned from elsewhere.")]
Log = Annotated[
    str | None, Option("--transparency-log", metavar="URL", help="With --sign: enter the image's signature in Rekor.")
]


def keys_of(
    sign: str | None = None, verify: list[str] | None = None, *, vouch: bool = False, log: str | None = None
) -> "Keys":
    from envbuild.model.trust import Keys

    # A variable that a CI job failed to fill must not turn signing or checking off.
    if "" in (sign, log, *(verify or ())):
        raise BadInput("usage", "--sign, --key or --transparency-log was given an empty value.", "Give one.")
    if not sign and (vouch or log):
        raise BadInput("usage", f"{'--vouch' if vouch else '--transparency-log'} needs --sign.", "Add --sign KEY.")
    from_variable = [key.strip() for key in os.environ.get(_VARIABLE, "").split(",") if key.strip()]
    if _VARIABLE in os.environ and not (verify or from_variable):
        raise BadInput("usage", f"{_VARIABLE} is set, and names no key.", "Give it one, or unset it.")
    return Keys(sign, tuple(verify or from_variable), vouch, log, _password(sign) if sign else None)


def _password(key: str) -> str | None:
    """Asked for once: cosign would ask in each of its runs."""
    if "COSIGN_PASSWORD" in os.environ or not os.path.isfile(key) or not sys.stdin.isatty():
        return None
    return getpass.getpass(f"Password of {key}: ")
