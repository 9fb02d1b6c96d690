"""The application, and what its commands share."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from envbuild.cli.console import Console
from envbuild.errors import BadInput
from envbuild.version import __version__

if TYPE_CHECKING:
    from envbuild.session import Session

app = typer.Typer(
    name="envbuild",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
console = Console()

DEFAULT_MATRIX = Path("envbuild.yaml")
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document, on failure too.")]
MatrixFile = Annotated[Path, typer.Argument(metavar="[MATRIX]", help="The matrix file.")]
Ref = Annotated[
    str, typer.Argument(metavar="REF", help="An id, cell, NAME@CELL, channel, pushed tag or digest, or manifest.json.")
]
Channel = Annotated[
    str, typer.Argument(metavar="CHANNEL", help="Such as train:prod, or registry.example.com/train:prod.")
]
Runtime = Annotated[str | None, typer.Option(metavar="NAME", help="The container runtime; default: the stack's.")]
Devices = Annotated[str, typer.Option(metavar="LIST", help="Which cards: all, 0 or 0,1.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would happen, and change nothing.")]
Junit = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the results as JUnit XML.")]
Timeout = Annotated[float | None, typer.Option(min=0.1, max=86400, metavar="SECONDS", help="Each check's deadline.")]
HostTests = Annotated[bool, typer.Option("--allow-host-tests", help="Run testinfra checks, which run on this host.")]


def example(*lines: str) -> str:
    return "\b\nExample:\n" + "\n".join(f"  {line}" for line in lines)


def _version(asked: bool) -> None:
    if asked:
        print(f"envbuild {__version__}")
        raise typer.Exit


@app.callback(epilog=example("envbuild init musa", "envbuild render --runtime=mt"))
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Pinned, proven accelerator environments from a compatibility matrix, with whole-environment rollback."""


def open_session() -> "Session":
    from envbuild.session import Session

    return Session(console)


def pairs(option: str, values: Sequence[str] | None) -> dict[str, str]:
    parts = [value.partition("=") for value in values or ()]
    for name, _, value in parts:
        if not (re.fullmatch(r"[\w.:-]+", name) and value and value.isprintable()):
            raise BadInput("usage", f"{option} takes two words joined by =.", "See the command's --help.")
    return {name: value for name, _, value in parts}
