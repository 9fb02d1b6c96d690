"""The steps for a cell's foundation: pinning it, fetching its files, building it and inspecting it."""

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
from envbuild.foundation.descriptions import Contents, Python, minor_version_of
from envbuild.foundation.dockerfile import TEMPLATE, PreInstall, changes_the_base, published_base, render_foundation
from envbuild.foundation.survey import Survey
from envbuild.foundation.system.locker import MANAGERS, SystemLocker, manager_of, not_installed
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

Answer = TypeVar("Answer")


@dataclass
class Foundations:
    """Cells with the same foundation share every step. The store keeps the probes' answers for later commands."""

    session: Session
    mirrors: Mapping[str, str]
    offline: bool
    # The hashes of the stored files that this command has already verified.
    _verified: set[str] = field(default_factory=set)

    @property
    def downloader(self) -> Downloader:
        session = self.session
        return session.open_once(
            "downloader", lambda: Downloader(session.store, session.progress, offline=self.offline)
        )

    @property
    def _bases(self) -> Bases:
        return Bases(
            engine=self.session.engine,
            mirrors=self.mirrors,
            offline=self.offline,
            progress=self.session.progress,
            open_repository=self.session.repository,
        )

    def log(self, spec: Spec) -> Path:
        return self.session.logs / spec.cell.name / "build.log"

    def key(self, spec: Spec, foundation: Foundation) -> str:
        """Return a hash of everything that decides the foundation's content."""
        # The bare base is inspected as a foundation too, and has none of the cell's archives.
        installs = [archive.install for archive in spec.settings.archives] if foundation.archives else []
        files = [file.sha256 for file in (*foundation.system, *foundation.archives)]
        inputs: list[object] = [foundation.base.content, files, installs]
        # These two are added only when set, so that what earlier releases have stored under this key is still found.
        if scripts := scripts_of(spec.settings):
            inputs.append({"activate": list(scripts.items())})
        if spec.settings.pre_install:
            inputs.append({"pre_install": asdict(PreInstall.of(spec))})
        return digest_of(inputs)

    # Pinning

    def pin(self, spec: Spec, previous: Foundation | None, *, refresh: bool) -> Foundation:
        """Lock the base, the archives and the OS packages. The pins of `previous` stay where they still fit."""
        reference = spec.require_base()
        archives = lock_archives(spec, self.downloader, previous.archives if previous else [])
        platform = spec.settings.platform or self.session.engine.platform
        if previous and previous.base.image == reference and previous.base.platform == platform:
            base = previous.base
        else:
            base = self._pin_base(reference, platform, refresh=refresh)
        system = self._lock_system(spec, base, previous.system if previous else [])
        return Foundation(request=foundation_request(spec), base=base, system=system, archives=archives)

    def _pin_base(self, reference: str, platform: str, *, refresh: bool) -> LockedBase:
        require_platform(self.session.engine, platform)
        key = ("pin base", reference, platform)
        return self.session.once.do(key, lambda: self._bases.pin(reference, platform, refresh=refresh))

    def _lock_system(self, spec: Spec, base: LockedBase, previous: Sequence[LockedDeb]) -> list[LockedDeb]:
        bare_base = Foundation(request=foundation_request(spec), base=base)
        base_survey = self.survey(_before_activation(spec), bare_base)
        if not base_survey.manager:
            # Nothing can be installed, but the base may have every package already.
            if missing := not_installed(MANAGERS["apt"], spec.settings.system, base_survey.system):
                raise _no_package_manager(base, missing)
            return []

        manager = MANAGERS[base_survey.manager]
        entries = not_installed(manager, spec.settings.system, base_survey.system)
        if version := _python_to_install(spec, base_survey):
            entries.append(manager.python_package(version))
        if not entries:
            return []
        return self._system_locker(manager, spec, base).resolve(entries, previous)

    def _system_locker(self, manager: PackageManager, spec: Spec, base: LockedBase) -> SystemLocker:
        self.ensure_base(base)
        return SystemLocker(
            manager=manager,
            runner=self.session.runner,
            base=base.local_tag,
            spec=spec,
            downloader=self.downloader,
            progress=self.session.progress,
            log=self.log(spec),
        )

    # Fetching

    def ensure_base(self, base: LockedBase) -> None:
        """Make sure that the engine has the pinned base under its local tag."""
        self.session.once.do(("base", base.content), lambda: self._ensure_base(base))

    def _ensure_base(self, base: LockedBase) -> None:
        session = self.session
        require_platform(session.engine, base.platform)
        if self._bases.tag_if_present(base):
            return
        stored = session.images.image(base.content)
        if stored and not session.images.missing(stored):
            place = session.runner.place(base.local_tag)
            copy(stored, [session.images], place, session.progress.task(f"restoring {base.image}"))
        else:
            self._bases.pull_pinned(base)

    def missing(self, files: Iterable[LockedFile]) -> set[str]:
        """Return the hashes of those files that the store lacks, or that are damaged there."""
        missing = set()
        for sha256 in {file.sha256 for file in files} - self._verified:
            if self.session.store.is_intact(sha256):
                self._verified.add(sha256)
            else:
                missing.add(sha256)
        return missing

    def fetch(self, spec: Spec, foundation: Foundation) -> None:
        """Download the foundation's OS packages and archives that the store lacks."""
        if missing := self.missing([*foundation.system, *foundation.archives]):
            self.session.once.do(("fetch", self.key(spec, foundation)), lambda: self._fetch(spec, foundation, missing))

    def _fetch(self, spec: Spec, foundation: Foundation, missing: set[str]) -> None:
        missing_packages = [package for package in foundation.system if package.sha256 in missing]
        if missing_packages:
            with self.session.progress.task(f"{spec.cell.name}: downloading {len(missing_packages)} OS packages"):
                locker = self._system_locker(manager_of(foundation.system), spec, foundation.base)
                locker.fetch(foundation.system)
        for archive, locked in zip(spec.settings.archives, foundation.archives, strict=True):
            fetch_archive(spec, archive, locked, self.downloader)

    # Building

    def image(self, spec: Spec, foundation: Foundation) -> EngineImage:
        """Build the foundation if needed. It stays on the engine until `gc`, so that its cells keep their layers."""
        key = ("foundation", self.key(spec, foundation))
        return self.session.once.do(key, lambda: self._find_or_build(spec, foundation))

    def _find_or_build(self, spec: Spec, foundation: Foundation) -> EngineImage:
        session = self.session
        self.ensure_base(foundation.base)
        base = session.engine.inspect(foundation.base.local_tag)
        assert base
        rendered = render_foundation(spec, foundation, self.activated(spec, foundation), session.store)
        # A base's ONBUILD steps run at FROM, so such a base needs a build even if the cell adds nothing.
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
        """Build a Dockerfile on the engine, from a temporary folder that is removed afterwards."""
        with self.session.store.scratch() as folder:
            dockerfile = folder / "Dockerfile"
            context = folder / "context"
            rendered.context.lay_out(context)
            write_dockerfile(dockerfile, rendered.text)
            self.build(
                spec,
                rendered,
                dockerfile=dockerfile,
                context=context,
                tag=tag,
                options=BuildOptions(),
                base_tag=base_tag,
            )

    def build(
        self,
        spec: Spec,
        rendered: Rendered,
        *,
        dockerfile: Path,
        context: Path,
        tag: str,
        options: BuildOptions,
        base_tag: str | None = None,
    ) -> None:
        """Build with BuildKit. The build starts from `base_tag` if that is given, and from the pinned base if not."""
        base = base_tag or rendered.base.local_tag
        if options.builder:
            # A builder outside the engine cannot see the engine's tags, so it must pull the base.
            published = published_base(rendered.base)
            if published:
                base = str(published.through(self.mirrors))
        build = Build(
            dockerfile=dockerfile,
            context=context,
            base=base,
            tag=tag,
            platform=rendered.base.platform,
            log=self.log(spec),
            options=options.for_cell(slug(spec.cell.name)),
        )
        self.session.builder.build(build)

    # Inspecting

    def activated(self, spec: Spec, foundation: Foundation) -> dict[str, str]:
        """Return the variables that the scripts of `activate` give the foundation."""
        scripts = scripts_of(spec.settings)
        if not scripts:
            return {}

        def probe(image: EngineImage) -> dict[str, Any]:
            return asdict(activate(self.session.runner, image.id, scripts, self.log(spec)))

        def parse(answer: dict[str, Any]) -> dict[str, str]:
            activation = Activation(**answer)
            for name, reason in activation.left_out.items():
                self.session.progress.warn(f"`activate` sets {name}, and the image does not get it: {reason}.")
            return activation.variables

        question = ["activate", list(scripts.items())]
        return self._probe_once(_before_activation(spec), foundation, question, probe, parse)

    def survey(self, spec: Spec, foundation: Foundation) -> Survey:
        """List the foundation's OS packages and its Pythons."""
        python = spec.settings.python or ""
        python_path = python if python.startswith("/") else None

        def probe(image: EngineImage) -> str:
            return survey.survey_text(self.session.runner, image.id, python_path)

        return self._probe_once(spec, foundation, ["survey", python_path], probe, Survey.parse)

    def python(
        self,
        spec: Spec,
        foundation: Foundation,
        path: str,
        env: Mapping[str, str] | None = None,
        workdir: str | None = None,
    ) -> Python:
        """Describe the Python at this path. It is started with the foundation's own variables, and `env` over them."""
        variables = env or {}
        toolchain = spec.stack.toolchain

        def probe(image: EngineImage) -> dict[str, Any]:
            runner = self.session.runner
            return survey.describe_python(runner, image.id, path, env=variables, workdir=workdir, toolchain=toolchain)

        question = ["python", path, variables, workdir, toolchain.compact() if toolchain else None]
        return self._probe_once(spec, foundation, question, probe, lambda answer: Python(**answer))

    def contents(self, spec: Spec, foundation: Foundation, python: str) -> Contents:
        """List every path in the foundation, and the packages that this Python has."""

        def probe(image: EngineImage) -> dict[str, Any]:
            return survey.run_probe(self.session.runner, image.id, python, "contents:contents").answer

        return self._probe_once(spec, foundation, ["contents", python], probe, Contents.parse)

    def outline(self, spec: Spec, foundation: Foundation) -> Image:
        """Return the foundation's image, for its configuration and its number of layers.

        Do not use its digests. They may come from an earlier build of the same foundation.
        """

        def probe(image: EngineImage) -> dict[str, Any]:
            return image.content.as_json()

        return self._probe_once(spec, foundation, ["image"], probe, Image.model_validate)

    def _probe_once(
        self,
        spec: Spec,
        foundation: Foundation,
        question: Sequence[object],
        probe: Callable[[EngineImage], Any],
        parse: Callable[[Any], Answer],
    ) -> Answer:
        """Take the answer from the store, or else build the foundation, run the probe and store its JSON answer.

        `question` goes into the cache key. It must hold everything that the answer depends on, except the foundation.
        """
        key = digest_of([question, self.key(spec, foundation), probe_code_hashes()])

        def recall_or_probe() -> Answer:
            answer = self.session.store.recall(key)
            if answer is None:
                answer = probe(self.image(spec, foundation))
                self.session.store.remember(key, answer)
            return parse(answer)

        return self.session.once.do(key, recall_or_probe)


def _no_package_manager(base: LockedBase, missing: Sequence[str]) -> Refused:
    message = (
        f"The base image {base.image} lacks these OS packages: {', '.join(missing)}. "
        "envbuild cannot install them, because it found no package manager (apt, dnf or yum) in that image."
    )
    hint = (
        "Set `base` to an image that has apt, dnf or yum, or to one that has these packages already. "
        "If your own `system` lists them, you can also remove them there and install them in `pre_install`."
    )
    return Refused("no-apt", message, hint)


def _python_to_install(spec: Spec, base_survey: Survey) -> str | None:
    """Return the version of Python, such as 3 or 3.11, that the package manager must add to the base."""
    if base_survey.python(spec.settings.python, ()):
        return None
    python = spec.settings.python or "3"
    # A path names no package, and an archive may bring the Python.
    if python.startswith("/") or spec.settings.archives:
        return None
    return minor_version_of(python)


def _before_activation(spec: Spec) -> Spec:
    """Return the same cell, with a foundation that ends after its OS packages and archives."""
    later_steps: dict[str, list[str]] = {"activate": [], "activate_if_present": [], "pre_install": []}
    return replace(spec, settings=spec.settings.model_copy(update=later_steps))


@cache
def probe_code_hashes() -> list[str]:
    """Hash the foundation's template and the probes. A stored answer is valid only while those stay the same."""
    return [sha256_of(path) for path in (DATA / TEMPLATE, *sorted(survey.PROBES.glob("*.*")))]
