"""The result of rendering a cell. The store keeps it, so that a render with unchanged inputs plans nothing again."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from envbuild import files
from envbuild.buildkit.context import Context
from envbuild.foundation.foundations import probe_code_hashes
from envbuild.home.store import Store
from envbuild.model.cell import Spec
from envbuild.model.document import digest_of
from envbuild.model.lock import LockedCell
from envbuild.resources import DATA
from envbuild.version import __version__

# Raise this number when a change to envbuild gives different layers or Dockerfiles for the same inputs.
LAYOUT_VERSION = 1


@dataclass(frozen=True)
class RecipeInputs:
    """Everything that decides a cell's Dockerfile and its build context."""

    name: str
    cell: str
    locked: dict[str, Any]
    settings: dict[str, Any]
    stack_env: dict[str, str]
    # The path in the build context of each entry of `files`. Such a path holds a hash of the content.
    files: list[str]
    code: list[object]

    @classmethod
    def of(cls, spec: Spec, locked: LockedCell, store: Store) -> "RecipeInputs":
        copied = [Context(store).copied(spec.path(source)) for source in spec.settings.files]
        settings = spec.settings.compact()
        # The address of a source may hold a password, and it changes nothing that is locked.
        settings.pop("sources", None)
        return cls(
            name=spec.name,
            cell=spec.cell.name,
            locked=locked.compact(),
            settings=settings,
            stack_env=spec.stack_env,
            files=copied,
            code=_code_identity(),
        )

    @property
    def key(self) -> str:
        return digest_of(vars(self))


def _code_identity() -> list[object]:
    """Identify the parts of envbuild itself that a recipe depends on."""
    templates = [files.sha256_of(path) for path in sorted((DATA / "templates").glob("*.j2"))]
    return [__version__, LAYOUT_VERSION, probe_code_hashes(), *templates]


@dataclass(frozen=True)
class Recipe:
    # The hash of the base and of the Dockerfile's instructions, without its comments.
    key: str
    # The hash of the whole Dockerfile.
    text_sha256: str
    context_paths: list[str]
    warnings: list[str]
    # Both map a package's name to its version.
    wheels: dict[str, str]
    foundation_packages: dict[str, str]

    @classmethod
    def recall(cls, inputs: RecipeInputs, store: Store) -> "Recipe | None":
        stored = store.recall(["recipe", inputs.key])
        return cls(**stored) if stored else None

    def remember(self, inputs: RecipeInputs, store: Store) -> None:
        store.remember(["recipe", inputs.key], asdict(self))

    def is_written(self, dockerfile: Path, context: Path) -> bool:
        """Tell whether the output folder still has this recipe's Dockerfile and everything that it refers to."""
        if not dockerfile.is_file() or files.sha256_of(dockerfile) != self.text_sha256:
            return False
        return all((context / path).exists() for path in self.context_paths)
