"""Applies a workspace's home and engine to one command."""

from pathlib import Path

from envbuild.progress import Progress
from envbuild.runners.kinds import kind_of
from envbuild.session import Session


def open_session(progress: Progress, home: Path | None, engine: str | None) -> Session:
    """A cluster builds nothing and holds no images, so with a cluster the default engine does that."""
    return Session(progress, home, None if cluster_at(engine) else engine)


def cluster_at(address: str | None) -> str | None:
    """The address, if it names something that only runs containers: Kubernetes, Slurm or Apptainer."""
    return None if kind_of(address).can_build else address
