"""The arguments and flags that several commands have. `Workspace` checks their values."""

import getpass
import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

DEFAULT_MATRIX = Path("envbuild.yaml")

Json = Annotated[bool, Option("--json", help="Print the result or the error as JSON.")]
MatrixFile = Annotated[Path, Argument(metavar="MATRIX", help="The matrix file.")]
Ref = Annotated[
    str, Argument(metavar="REF", help="An id, cell, NAME@CELL, channel, pushed tag or digest, or manifest.json.")
]
Channel = Annotated[str, Argument(metavar="CHANNEL", help="Such as train:prod, or registry.example.com/train:prod.")]
Runtime = Annotated[str | None, Option(metavar="NAME", help="The container runtime; default: the stack's.")]
Devices = Annotated[str, Option(metavar="LIST", help="Which cards: all, 0 or 0,1.")]
DryRun = Annotated[bool, Option("--dry-run", help="Say what would happen, and change nothing.")]
Junit = Annotated[Path | None, Option(metavar="FILE", help="Also write the results as JUnit XML.")]
Timeout = Annotated[float | None, Option(metavar="SECONDS", help="The time limit for each check.")]
HostTests = Annotated[bool, Option("--allow-host-tests", help="Run testinfra checks, which run on this host.")]

ADDRESSES = "kubernetes://[CONTEXT][/NAMESPACE], slurm://[PARTITION], apptainer://, podman://, a Docker URL or context"

Engine = Annotated[str | None, Option("--engine", metavar="ENGINE", help=f"Where to run: {ADDRESSES}.")]
Resource = Annotated[
    str | None, Option(metavar="NAME", help="The cards' Kubernetes resource, gres or CDI kind; default: the stack's.")
]
Cards = Annotated[int | None, Option(metavar="N", help="How many cards to ask a cluster for; default 1.")]
Selector = Annotated[list[str] | None, Option(metavar="LABEL=VALUE", help="Only a cluster's nodes that match.")]
PodTemplate = Annotated[Path | None, Option(metavar="FILE", help="Tolerations, pull secrets and labels for pods.")]
Wait = Annotated[float | None, Option(metavar="SECONDS", help="How long a job may wait for free cards.")]

Sign = Annotated[str | None, Option("--sign", metavar="KEY", help="Sign with cosign: a key file, or a KMS address.")]
Key = Annotated[
    list[str] | None,
    Option(
        "--key", metavar="PUB", help="Accept only what this key has signed; default: ENVBUILD_VERIFY_KEY. Repeatable."
    ),
]
Vouch = Annotated[bool, Option("--vouch", help="With --sign: also sign what came unsigned from elsewhere.")]
TransparencyLog = Annotated[
    str | None, Option("--transparency-log", metavar="URL", help="With --sign: enter the image's signature in Rekor.")
]


def ask_password(sign: str | None) -> str | None:
    """The password of the key file of --sign. It is asked for once, since cosign would ask each time that it runs."""
    if not sign or "COSIGN_PASSWORD" in os.environ or not os.path.isfile(sign) or not sys.stdin.isatty():
        return None
    return getpass.getpass(f"Password of {sign}: ")


def in_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stdout.isatty())
