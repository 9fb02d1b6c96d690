"""Builds one cell's image: with envbuild's own layer writer, with BuildKit, or with both."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from envbuild import files
from envbuild.buildkit.build import BuildOptions
from envbuild.buildkit.dockerfile import write_dockerfile
from envbuild.errors import Refused
from envbuild.foundation.foundations import Foundations
from envbuild.foundation.survey import take_inventory
from envbuild.images.assembly import Assembled, Assembler
from envbuild.images.built import Built
from envbuild.images.dockerfile import CellDockerfile, render_cell, render_last_steps
from envbuild.images.environment import Environment
from envbuild.images.inventory import computed_inventory
from envbuild.images.recipe import Recipe
from envbuild.model.cell import Spec
from envbuild.model.lock import LockedCell
from envbuild.model.names import ENVIRONMENT_PYTHON
from envbuild.places.blobs import Blob
from envbuild.places.place import copy
from envbuild.session import Session


@dataclass(frozen=True)
class CellBuilder:
    session: Session
    foundations: Foundations
    spec: Spec
    locked: LockedCell
    environment: Environment
    dockerfile: Path
    context: Path
    on_layer: Callable[[Blob], None] | None

    @cached_property
    def rendered(self) -> CellDockerfile:
        activated = self.foundations.activated(self.spec, self.locked.foundation)
        return render_cell(self.spec, self.locked, self.environment, activated, self.session.store)

    def write(self) -> Recipe:
        """Write the Dockerfile and its context. `build` needs both."""
        rendered = self.rendered
        environment = self.environment
        rendered.context.lay_out(self.context)
        write_dockerfile(self.dockerfile, rendered.text)
        return Recipe(
            key=rendered.key,
            text_sha256=files.sha256_of(self.dockerfile),
            context_paths=rendered.context.paths,
            warnings=environment.warnings,
            wheels={name: wheel.version for name, wheel in environment.wheels.items()},
            foundation_packages=environment.python.versions | environment.final_python.versions,
        )

    @contextmanager
    def build(self, options: BuildOptions) -> Iterator[Built]:
        """Build the image. If BuildKit leaves it on the engine, it has a tag there only until the block ends."""
        if options.needs_buildx:
            # BuildKit builds the whole Dockerfile.
            with self._temporary_tag() as tag:
                self.foundations.build(
                    self.spec, self.rendered, dockerfile=self.dockerfile, context=self.context, tag=tag, options=options
                )
                yield self._inspect(tag)
        elif self.spec.settings.post_install:
            # envbuild writes the layers, and BuildKit runs the commands on top of them.
            with self._temporary_tag() as assembled_tag, self._temporary_tag() as tag:
                copy(self._assemble().image, [self.session.images], self.session.runner.place(assembled_tag))
                last_steps = render_last_steps(self.spec, self.locked, self.session.store)
                self.foundations.build_in_scratch(self.spec, last_steps, tag, base_tag=assembled_tag)
                yield self._inspect(tag)
        else:
            # envbuild writes every layer, and the image is only in the store.
            assembled = self._assemble()
            survey = self.foundations.survey(self.spec, self.locked.foundation)
            inventory = computed_inventory(self.environment, survey, assembled.copied)
            yield Built(assembled.image, inventory, assembled.size)

    @contextmanager
    def _temporary_tag(self) -> Iterator[str]:
        with self.session.engine.temporary_tag(self.session.temporary_tag()) as tag:
            yield tag

    def _assemble(self) -> Assembled:
        assembler = Assembler(
            session=self.session,
            spec=self.spec,
            locked=self.locked,
            environment=self.environment,
            foundation=self.foundations.image(self.spec, self.locked.foundation),
            on_layer=self.on_layer,
        )
        copies = [(self.context / source, target) for source, target in self.rendered.copies]
        return assembler.assemble(copies)

    def _inspect(self, tag: str) -> Built:
        """Describe an image from BuildKit. A shell may have changed anything, so a container takes the inventory."""
        image = self.session.engine.inspect(tag)
        assert image
        if reason := image.content.why_unloadable:
            message = f"The image could never be restored: {reason}."
            raise Refused("too-many-layers", message, "Use a base with fewer layers.")
        inventory, sdk_versions = take_inventory(
            self.session.runner,
            tag,
            ENVIRONMENT_PYTHON,
            toolchains=[self.spec.stack.toolchain],
            env=self.environment.home_variable,
        )
        inventory = inventory.model_copy(update={"sdk": sdk_versions[0]})
        return Built(image.content, inventory, image.size, docker_id=image.id)
