"""The folder that a render writes: a Dockerfile for each cell, their shared build context, and the bake file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from envbuild import images
from envbuild.buildkit.context import prune
from envbuild.images.bake import update_bake_file
from envbuild.images.recipe import Recipe, RecipeInputs
from envbuild.places.blobs import Blob
from envbuild.workflows.rendering.locker import Locker
from envbuild.workflows.rendering.outcome import CellOutcome


@dataclass
class RenderFolder:
    locker: Locker
    path: Path
    # This is called with each layer as soon as the layer is written.
    on_layer: Callable[[Blob], None] | None
    # The recipe of each cell that has been written, by cell name.
    recipes: dict[str, Recipe] = field(default_factory=dict)

    @property
    def _context(self) -> Path:
        return self.path / "context"

    def _dockerfile(self, outcome: CellOutcome) -> Path:
        return self.path / outcome.cell.name / "Dockerfile"

    def write(self, outcome: CellOutcome) -> None:
        """Fetches the cell's files, and writes its Dockerfile and its part of the context."""
        self.locker.fetch(outcome)
        recipe = self._write_unless_current(outcome)
        for warning in recipe.warnings:
            self.locker.session.progress.warn(warning)
        self.recipes[outcome.cell.name] = recipe
        outcome.status = "rendered"
        outcome.context = self._context
        outcome.dockerfile = self._dockerfile(outcome)

    def _write_unless_current(self, outcome: CellOutcome) -> Recipe:
        assert outcome.locked
        store = self.locker.session.store
        inputs = RecipeInputs.of(outcome.spec, outcome.locked, store)
        recipe = Recipe.recall(inputs, store)
        if recipe and recipe.is_written(self._dockerfile(outcome), self._context):
            return recipe
        recipe = self.builder(outcome).write()
        recipe.remember(inputs, store)
        return recipe

    def builder(self, outcome: CellOutcome) -> "images.builder.CellBuilder":
        """The cell's builder. Writing the Dockerfile and building the image use the same one."""

        def make() -> "images.builder.CellBuilder":
            assert outcome.locked
            return images.builder.CellBuilder(
                session=self.locker.session,
                foundations=self.locker.foundations,
                spec=outcome.spec,
                locked=outcome.locked,
                environment=self.locker.plan_environment(outcome.spec, outcome.locked),
                dockerfile=self._dockerfile(outcome),
                context=self._context,
                on_layer=self.on_layer,
            )

        return self.locker.session.once.do(("builder", outcome.cell.name), make)

    def finish(self, outcomes: Sequence[CellOutcome]) -> None:
        """Updates the bake file, and removes the files that no cell needs from the context."""
        self._update_bake_file(outcomes)
        # Which files are unused is known only if every cell of the matrix was written.
        has_failures = any(outcome.status == "failed" for outcome in outcomes)
        if not self.locker.options.only and not has_failures:
            used = [path for recipe in self.recipes.values() for path in recipe.context_paths]
            prune(self._context, used)

    def _update_bake_file(self, outcomes: Sequence[CellOutcome]) -> None:
        targets = {}
        for outcome in outcomes:
            if outcome.dockerfile and outcome.locked:
                targets[outcome.cell.name] = (outcome.dockerfile, outcome.locked.foundation.base.platform)
        matrix = self.locker.matrix
        not_selected = matrix.specs.keys() - {outcome.cell.name for outcome in outcomes}
        update_bake_file(self.path, matrix.name, targets, not_selected, self.locker.session.progress)
