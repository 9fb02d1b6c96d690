"""Finds the problems that would stop every cell of a render, so that they are reported once, before the work."""

from collections.abc import Sequence

from envbuild.errors import BadInput
from envbuild.matrix.load import LoadedMatrix
from envbuild.places.repository import Repository
from envbuild.runners.kinds import kind_of
from envbuild.session import Session
from envbuild.workflows.rendering.options import RenderOptions
from envbuild.workflows.rendering.outcome import CellOutcome, active


def require_no_network_if_offline(options: RenderOptions) -> None:
    flags = list(options.build.needing_network)
    if options.push is not None:
        flags.append("--push")
    if options.lock.offline and flags:
        hint = "Leave one out. With --offline, use a folder as the cache (type=local), and run `envbuild push` later."
        raise BadInput("usage", f"{flags[0]} needs the network, which --offline forbids.", hint)


def require_engine_and_registry(session: Session, repository: Repository | None) -> None:
    """Sends one request to each, which raises an error if it does not answer."""
    session.engine.platform  # noqa: B018
    if repository:
        repository.has_tag("envbuild-ping")


def warn_of_unverified_cells(session: Session, outcomes: Sequence[CellOutcome]) -> None:
    for outcome in active(outcomes):
        cell = outcome.cell
        if cell.verdict == "unverified":
            session.progress.warn(f"{cell.name} is unverified. {cell.reasons[0].text}")


def check_runner(session: Session, matrix: LoadedMatrix, options: RenderOptions) -> None:
    """Raises an error if the runner for the checks cannot get the images, and warns if it has no card."""
    runner = session.runner_named(options.engine, options.test.site)
    if kind_of(options.engine).pulls_images and options.push is None:
        message = f"{runner.name} pulls its images from a registry, so the checks need --push."
        raise BadInput("usage", message, "Add --push REPOSITORY.")

    run_options = matrix.stack.run
    if run_options.card_node and not runner.is_local:
        # Listing the devices of a remote host takes a container, and there is no image yet.
        return
    obstacle = runner.device_access("", run_options, options.test.device_request).obstacle
    if obstacle:
        session.progress.warn(f"No device: {obstacle}. Images are built and recorded; their checks cannot run.")
