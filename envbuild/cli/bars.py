"""Progress bars on standard error."""

import sys

from rich import console, progress

from envbuild.cli.output import has_colour

Bars = progress.Progress


def start() -> Bars:
    bars = Bars(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True, no_color=not has_colour(sys.stderr)),
        transient=True,
        redirect_stdout=False,
    )
    bars.start()
    return bars
