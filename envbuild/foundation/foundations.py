"""A cell's foundation: pinning it, bringing its files back, building it and looking inside."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from envbuild.buildkit.build import Build, BuildOptions
from envbuild.buildkit.dockerfile import Rendered, write_dockerfile
from envbuild.downloads.downloader import Downloader
from envbuild.engine.client import EngineImage
from envbuild.errors import Refused
from envbuild.files import sha256_of
from envbuild.foundation import survey
from envbuild.foundation.activation import Activation, activate, scripts_of
from envbuild.foundation.archives import fetch_archive, lock_archives
from envbuild.foundation.base import Bases, require_platform
from envbuild.foundation.descriptions import Contents, Python
from envbuild.foundation.dockerfile import TEMPLATE, PreInstall, changes_the_base, published_base, render_foundation
from envbuild.foundation.survey import Survey
from envbuild.foundation.system.locker import MANAGERS, SystemLocker, lacking, manager_of
from envbuild.foundation.system.manager import PackageManager
from envbuild.matrix.staleness import foundation_request
from envbuild.model.cell import Spec
from envbuild.model.document import digest_of
from envbuild.model.image import Image
from envbuild.model.lock import Foundation, LockedBase, LockedDeb, LockedFile
from envbuild.model.names import slug
from envbuild.places.place import copy
from envbuild.resources import DATA
from envbuild.session import Session

Seen = TypeVar("Seen")


@dataclass
class Foundations:
    """Cells with the same foundation share every step. What was seen inside one is remembered across commands."""

    session: Session
    mirrors: Mapping[str, str]
    offline: bool
    _intact: set[str] = field(default_factory=set)

    @property
    def downloader(self) -> Downloader:
        session = self.session
        return session.once.do("downloader", lambda: Downloader(session.store, session.progress, offline=self.offline))

    @property
    def _bases(self) -> Bases:
        return Bases(self.session.engine, self.mirrors, self.offline, self.session.progress, self.session.repository)

    def log(self, spec: Spec) -> Path:
        return self.session.logs / spec.cell.name / "build.log"

    def pin(self, spec: Spec, previous: Foundation | None, *, refresh: bool) -> Foundation:
        settings = spec.settings
        if not settings.base:
            raise Refused("no-base", f"The {spec.stack.name} stack knows no base image for this cell.", "Set `base`.")
        archives = lock_archives(spec, self.downloader, previous.archives if previous else [])
        platform = settings.platform or self.session.engine.platform
        if previous and (previous.base.image, previous.base.platform) == (settings.base, platform):
            base = previous.base
        else:
            require_platform(self.session.engine, platform)
            key = (settings.base, platform)
            base = self.session.once.do(key, lambda: self._bases.pin(*key, refresh=refresh))
        system = self._lock_system(spec, base, previous.system if previous else [])
        return Foundation(request=foundation_request(spec), base=base, system=system, archives=archives)

    def _lock_system(self, spec: Spec, base: LockedBase, previous: Sequence[LockedDeb]) -> list[LockedDeb]:
        settings, seen = spec.settings, self._survey_base(spec, base)
        if not seen.manager:
            if wanted := lacking(MANAGERS["apt"], settings.system, seen.system):
                message = f"{base.image} has no apt, dnf or yum to install {', '.join(wanted)}."
                raise Refused("no-apt", message, "Use a base that has them.")
            return []
        manager = MANAGERS[seen.manager]
        wanted = lacking(manager, settings.system, seen.system)
        python = settings.python or "3"
        # An archive may bring the Python.
        if not (seen.python(settings.python, ()) or python.startswith("/") or settings.archives):
            wanted.append(manager.python_package(".".join(python.split(".")[:2])))
        return self._system(manager, spec, base).resolve(wanted, previous) if wanted else []

    def _system(self, manager: PackageManager, spec: Spec, base: LockedBase) -> SystemLocker:
        self.ensure_base(base)
        runner, progress = self.session.runner, self.session.progress
        return SystemLocker(manager, runner, base.local_tag, spec, self.downloader, progress, self.log(spec))

    def ensure_base(self, base: LockedBase) -> None:
        session = self.session

        def ensure() -> None:
            require_platform(session.engine, base.platform)
            if self._bases.hold(base):
                return
            image = session.images.image(base.content)
            if image and not session.images.missing(image):
                place = session.runner.place(base.local_tag)
                copy(image, [session.images], place, session.progress.task(f"restoring {base.image}"))
            else:
                self._bases.fetch(base)

        session.once.do(("base", base.content), ensure)

    def missing(self, files: Iterable[LockedFile]) -> set[str]:
        unchecked = {file.sha256 for file in files} - self._intact
        self._intact.update(filter(self.session.store.is_intact, unchecked))
        return unchecked - self._intact

    def fetch(self, spec: Spec, foundation: Foundation) -> None:
        def fetch() -> None:
            if count := sum(package.sha256 in missing for package in foundation.system):
                with self.session.progress.task(f"{spec.cell.name}: downloading {count} OS packages"):
                    self._system(manager_of(foundation.system), spec, foundation.base).fetch(foundation.system)
            for archive, locked in zip(spec.settings.archives, foundation.archives, strict=True):
                fetch_archive(spec, archive, locked, self.downloader)

        if missing := self.missing([*foundation.system, *foundation.archives]):
            self.session.once.do(("fetch", self.key(spec, foundation)), fetch)

    def key(self, spec: Spec, foundation: Foundation) -> str:
        installs = [archive.install for archive in spec.settings.archives] if foundation.archives else []
        files = [file.sha256 for file in (*foundation.system, *foundation.archives)]
        inputs: list[object] = [foundation.base.content, files, installs]
        # Only when set, so that what earlier releases have stored under this key is still found.
        if scripts := scripts_of(spec.settings):
            inputs.append({"activate": list(scripts.items())})
        if spec.settings.pre_install:
            inputs.append({"pre_install": asdict(PreInstall.of(spec))})
        return digest_of(inputs)

    def activated(self, spec: Spec, foundation: Foundation) -> dict[str, str]:
        """The variables that the scripts of `activate` give the foundation."""
        scripts = scripts_of(spec.settings)
        if not scripts:
            return {}

        def look(image: EngineImage) -> dict[str, Any]:
            return asdict(activate(self.session.runner, image.id, scripts, self.log(spec)))

        def parse(answer: dict[str, Any]) -> dict[str, str]:
            activation = Activation(**answer)
            for name, reason in activation.left_out.items():
                self.session.progress.warn(f"`activate` sets {name}, and the image does not get it: {reason}.")
            return activation.variables

        return self._seen(_before_activation(spec), foundation, ["activate", list(scripts.items())], look, parse)

    def image(self, spec: Spec, foundation: Foundation) -> EngineImage:
        """It stays on the engine until `gc`, so that the cells on it keep their lower layers."""
        return self.session.once.do(("foundation", self.key(spec, foundation)), lambda: self._make(spec, foundation))

    def _make(self, spec: Spec, foundation: Foundation) -> EngineImage:
        session = self.session
        self.ensure_base(foundation.base)
        base = session.engine.inspect(foundation.base.local_tag)
        assert base
        rendered = render_foundation(spec, foundation, self.activated(spec, foundation), session.store)
        if not changes_the_base(rendered) and "OnBuild" not in base.content.config:
            return base

        tag = session.foundation_prefix + rendered.key[:24]
        if not session.engine.inspect(tag):
            self.fetch(spec, foundation)
            with session.progress.task(f"{spec.cell.name}: building the foundation"):
                self.build_in_scratch(spec, rendered, tag)
        built = session.engine.inspect(tag)
        assert built
        return built

    def build_in_scratch(self, spec: Spec, rendered: Rendered, tag: str, base_tag: str | None = None) -> None:
        """On the engine, from a context that is thrown away."""
        with self.session.store.scratch() as folder:
            rendered.context.lay_out(folder / "context")
            write_dockerfile(folder / "Dockerfile", rendered.text)
            self.build(spec, rendered, folder / "Dockerfile", folder / "context", tag, BuildOptions(), base_tag)

    def build(
        self,
        spec: Spec,
        rendered: Rendered,
        dockerfile: Path,
        context: Path,
        tag: str,
        options: BuildOptions,
        base_tag: str | None = None,
    ) -> None:
        start = base_tag or rendered.base.local_tag
        # A builder outside the engine cannot see the engine's tags.
        if options.builder and (published := published_base(rendered.base)):
            start = str(published.through(self.mirrors))
        options = options.for_cell(slug(spec.cell.name))
        self.session.builder.build(
            Build(dockerfile, context, start, tag, rendered.base.platform, self.log(spec), options)
        )

    def survey(self, spec: Spec, foundation: Foundation) -> Survey:
        python = spec.settings.python
        named = python if python and python.startswith("/") else None

        def look(image: EngineImage) -> str:
            return survey.survey_text(self.session.runner, image.id, named)

        return self._seen(spec, foundation, ["survey", named], look, Survey.parse)

    def _survey_base(self, spec: Spec, base: LockedBase) -> Survey:
        return self.survey(_before_activation(spec), Foundation(request=foundation_request(spec), base=base))

    def python(
        self,
        spec: Spec,
        foundation: Foundation,
        path: str,
        env: Mapping[str, str] | None = None,
        workdir: str | None = None,
    ) -> Python:
        """With the foundation's own variables, and `env` over them."""
        toolchain = spec.stack.toolchain

        def look(image: EngineImage) -> dict[str, Any]:
            return survey.describe_python(self.session.runner, image.id, path, env or {}, workdir, toolchain)

        question = ["python", path, env or {}, workdir, toolchain and toolchain.compact()]
        return self._seen(spec, foundation, question, look, lambda answer: Python(**answer))

    def contents(self, spec: Spec, foundation: Foundation, python: str) -> Contents:
        def look(image: EngineImage) -> dict[str, Any]:
            return survey.ask(self.session.runner, image.id, python, "contents:contents")[0]

        return self._seen(spec, foundation, ["contents", python], look, Contents.parse)

    def outline(self, spec: Spec, foundation: Foundation) -> Image:
        """Its configuration and its number of layers. Another build of it has other digests."""
        return self._seen(spec, foundation, ["image"], lambda image: image.content.as_json(), Image.model_validate)

    def _seen(
        self,
        spec: Spec,
        foundation: Foundation,
        question: Sequence[object],
        look: Callable[[EngineImage], Any],
        parse: Callable[[Any], Seen],
    ) -> Seen:
        key = digest_of([question, self.key(spec, foundation), code_that_looks()])

        def recall_or_look() -> Seen:
            answer = self.session.store.recall(key)
            if answer is None:
                answer = look(self.image(spec, foundation))
                self.session.store.remember(key, answer)
            return parse(answer)

        return self.session.once.do(key, recall_or_look)


def _before_activation(spec: Spec) -> Spec:
    """The same cell, with a foundation that ends after its OS packages and archives."""
    later_steps: dict[str, list[str]] = {"activate": [], "activate_if_present": [], "pre_install": []}
    return replace(spec, settings=spec.settings.model_copy(update=later_steps))


@cache
def code_that_looks() -> list[str]:
    """An answer is remembered only while the probes and the foundation's template stay the same."""
    return [sha256_of(path) for path in (DATA / TEMPLATE, *sorted(survey.PROBES.glob("*.*")))]
