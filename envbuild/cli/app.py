"""The application, its `--help`, and the workspace that its commands call."""

from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from envbuild import Workspace, __version__
from envbuild.cli.console import Console

BUILD = "Build"
PROVE = "Prove"
RELEASE = "Release"
INSPECT = "Inspect"
MAINTAIN = "Maintain"


class _CommandsByJob(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """typer would print one list, and cut each description off at the end of its line."""
        widest = max(map(len, self.commands))
        for job in (BUILD, PROVE, RELEASE, INSPECT, MAINTAIN):
            rows = []
            for name, command in self.commands.items():
                if getattr(command, "rich_help_panel", None) == job:
                    summary = (command.help or "").partition("\n")[0]
                    rows.append((name.ljust(widest), summary))
            with formatter.section(job):
                formatter.write_dl(rows)


app = typer.Typer(
    name="envbuild",
    cls=_CommandsByJob,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
console = Console()
workspace = Workspace(progress=console)


def example(*lines: str) -> str:
    # \b keeps the lines from being joined into one paragraph.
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
