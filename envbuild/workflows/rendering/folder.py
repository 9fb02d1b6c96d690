"""The folder that a render writes: each cell's Dockerfile, their one context, and the bake file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from envbuild.buildkit.context import prune
from envbuild.images.bake import update_bake_file
from envbuild.images.recipe import Recipe, RecipeInputs
from envbuild.places.blobs import Blob
from envbuild.workflows.rendering.locker import Locker
from envbuild.workflows.rendering.outcome import CellOutcome

if TYPE_CHECKING:
    from envbuild.images.builder import CellBuilder


@dataclass
class RenderFolder:
    locker: Locker
    path: Path
    on_layer: Callable[[Blob], None] | None
    # By cell name.
    recipes: dict[str, Recipe] = field(default_factory=dict)

    @property
    def _context(self) -> Path:
        return self.path / "context"

    def _dockerfile(self, outcome: CellOutcome) -> Path:
        return self.path / outcome.cell.name / "Dockerfile"

    def write(self, outcome: CellOutcome) -> None:
        assert outcome.locked
        session = self.locker.session
        self.locker.fetch(outcome)
        inputs = RecipeInputs.of(outcome.spec, outcome.locked, session.store)
        recipe = Recipe.recall(inputs, session.store)
        if not (recipe and recipe.is_written(self._dockerfile(outcome), self._context)):
            recipe = self.builder(outcome).write()
            recipe.remember(inputs, session.store)
        for warning in recipe.warnings:
            session.progress.warn(warning)
        self.recipes[outcome.cell.name] = recipe
        outcome.status, outcome.context, outcome.dockerfile = "rendered", self._context, self._dockerfile(outcome)

    def builder(self, outcome: CellOutcome) -> "CellBuilder":
        # Imported here, because a render with nothing to do builds nothing.
        from envbuild.images.builder import CellBuilder

        def make() -> CellBuilder:
            assert outcome.locked
            return CellBuilder(
                session=self.locker.session,
                foundations=self.locker.foundations,
                spec=outcome.spec,
                locked=outcome.locked,
                environment=self.locker.environment(outcome.spec, outcome.locked),
                dockerfile=self._dockerfile(outcome),
                context=self._context,
                on_layer=self.on_layer,
            )

        return self.locker.session.once.do(("builder", outcome.cell.name), make)

    def finish(self, outcomes: Sequence[CellOutcome]) -> None:
        written = {
            one.cell.name: (one.dockerfile, one.locked.foundation.base.platform)
            for one in outcomes
            if one.dockerfile and one.locked
        }
        matrix = self.locker.matrix
        left_out = matrix.specs.keys() - {outcome.cell.name for outcome in outcomes}
        update_bake_file(self.path, matrix.name, written, left_out, self.locker.session.progress)
        if not self.locker.options.only and all(outcome.status != "failed" for outcome in outcomes):
            prune(self._context, (path for recipe in self.recipes.values() for path in recipe.context_paths))
