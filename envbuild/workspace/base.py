"""How a workspace runs one command: with its own progress, interrupts and connections."""

from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar

from envbuild import tasks, workflows
from envbuild.errors import EnvbuildError, explain, wants_traceback
from envbuild.progress import CommandProgress, LineProgress, Progress
from envbuild.results import Result
from envbuild.workspace.arguments import StrPath, absolute_path

if TYPE_CHECKING:
    from envbuild.session import Session

Arguments = ParamSpec("Arguments")
SomeResult = TypeVar("SomeResult", bound=Result)


class WorkspaceBase:
    def __init__(
        self,
        home: StrPath | None = None,
        engine: str | None = None,
        progress: Callable[[str], object] | Progress | None = None,
    ) -> None:
        """Nothing is opened or created until a method needs it.

        `home` is the folder of the records and the store. The default is ENVBUILD_HOME, or else the user's data folder.
        `engine` is an address as `--engine` takes it. Docker or Podman there builds, holds and runs images. A cluster
        there only runs them. `progress` gets a line about each step, from any thread.
        """
        self._home = None if home is None else absolute_path("`home`", home)
        self._engine = engine
        self._progress = progress

    def _runner_address(self, engine: str | None) -> str | None:
        """Where a command runs its containers: at its own `engine`, or else on the workspace's cluster."""
        return engine or workflows.defaults.cluster_at(self._engine)

    def _in_session(
        self,
        workflow: Callable[Concatenate["Session", Arguments], SomeResult],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> SomeResult:
        """Run a workflow that needs the home, an engine or a registry."""

        def run(progress: Progress) -> SomeResult:
            with closing(workflows.defaults.open_session(progress, self._home, self._engine)) as session:
                return workflow(session, *arguments, **keywords)

        return self._as_command(run)

    def _as_command(self, run: Callable[[Progress], SomeResult]) -> SomeResult:
        """Run any workflow. Its warnings go into its result or its error, and a result with an error is raised."""
        progress = CommandProgress(self._progress_target())
        try:
            with tasks.command_scope():
                result = run(progress)
        except EnvbuildError as error:
            error.warnings = progress.warnings
            raise
        except Exception as failure:
            if wants_traceback(failure):
                raise
            explained = explain(failure)
            explained.warnings = progress.warnings
            raise explained from failure

        result.warnings = progress.warnings
        if result.error:
            result.error.result = result
            result.error.warnings = progress.warnings
            raise result.error
        return result

    def _progress_target(self) -> Progress:
        if self._progress is None:
            return Progress()
        if isinstance(self._progress, Progress):
            return self._progress
        return LineProgress(self._progress)
