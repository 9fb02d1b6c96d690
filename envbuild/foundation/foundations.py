"""A cell's foundation: pinning it, bringing its files back, building it and looking inside."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envbuild import __version__
from envbuild.buildkit.build import BuildOptions, build
from envbuild.downloads.downloader import Downloader
from envbuild.errors import Refused, Unavailable
from envbuild.foundation import survey
from envbuild.foundation.apt import Apt, lacking
from envbuild.foundation.archives import fetch_archive, lock_archives
from envbuild.foundation.base import Bases, require_platform
from envbuild.foundation.survey import Survey
from envbuild.images.dockerfile import Rendered, published_base, render_foundation, write_dockerfile
from envbuild.matrix.staleness import foundation_request
from envbuild.model.cell import Spec
from envbuild.model.document import digest_of
from envbuild.model.lock import Foundation, LockedBase, LockedCell, LockedFile
from envbuild.model.names import slug
from envbuild.places.place import copy
from envbuild.session import Session


@dataclass
class Foundations:
    """Cells with the same foundation share every step. What was seen inside one is remembered across commands."""

    session: Session
    mirrors: Mapping[str, str]
    offline: bool
    cleanup: ExitStack = field(default_factory=ExitStack)
    _intact: set[str] = field(default_factory=set)

    @property
    def downloader(self) -> Downloader:
        session = self.session
        return session.once.do("downloader", lambda: Downloader(session.store, session.progress, offline=self.offline))

    @property
    def _bases(self) -> Bases:
        return Bases(self.session.engine, self.mirrors, self.offline, self.session.progress)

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
        seen = self._survey_base(spec, base)
        wanted = lacking(settings.system, seen.system)
        python = settings.python or "3"
        if seen.apt and not (seen.python(settings.python, ()) or python.startswith("/") or archives):
            wanted.append("python" + ".".join(python.split(".")[:2]))
        if wanted and not seen.apt:
            raise Refused(
                "no-apt", f"{base.image} has no apt to install {', '.join(wanted)}.", "Use a base that has them."
            )
        debs = self._apt(spec, base).resolve(wanted, previous.system if previous else []) if wanted else []
        return Foundation(request=foundation_request(spec), base=base, system=debs, archives=archives)

    def _apt(self, spec: Spec, base: LockedBase) -> Apt:
        self.ensure_base(base)
        return Apt(self.session.runner, base.local_tag, spec, self.downloader, self.session.progress, self.log(spec))

    def ensure_base(self, base: LockedBase) -> None:
        session = self.session

        def ensure() -> None:
            require_platform(session.engine, base.platform)
            if self._bases.hold(base):
                return
            if image := session.images.image(base.content):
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
            if debs := [deb for deb in foundation.system if deb.sha256 in missing]:
                with self.session.progress.task(f"{spec.cell.name}: downloading {len(debs)} OS packages"):
                    self._apt(spec, foundation.base).fetch(debs)
            for archive, locked in zip(spec.settings.archives, foundation.archives, strict=True):
                fetch_archive(spec, archive, locked, self.downloader)

        if missing := self.missing([*foundation.system, *foundation.archives]):
            self.session.once.do(("fetch", self.key(spec, foundation)), fetch)

    def key(self, spec: Spec, foundation: Foundation) -> str:
        installs = [archive.install for archive in spec.settings.archives] if foundation.archives else []
        files = [file.sha256 for file in (*foundation.system, *foundation.archives)]
        return digest_of([foundation.base.content, files, installs])

    def image(self, spec: Spec, foundation: Foundation) -> str:
        def make() -> str:
            self.ensure_base(foundation.base)
            if not foundation.system and not foundation.archives:
                return foundation.base.local_tag
            self.fetch(spec, foundation)
            session, rendered = self.session, render_foundation(spec, foundation, self.session.store)
            tag = self.cleanup.enter_context(session.engine.temporary_tag(session.temporary_tag()))
            with session.store.scratch() as folder, session.progress.task(f"{spec.cell.name}: building the foundation"):
                rendered.context.lay_out(folder / "context")
                write_dockerfile(folder / "Dockerfile", rendered.text)
                self.build(spec, rendered, folder / "Dockerfile", folder / "context", tag, BuildOptions())
            return tag

        return self.session.once.do(("foundation", self.key(spec, foundation)), make)

    def unpacker(self, spec: Spec, locked: LockedCell, bases: Iterable[tuple[Spec, LockedBase]]) -> LockedBase | None:
        """A base with the very same Python. Cells that agree on one unpack and compile each wheel once between them."""
        path, platform = locked.python.path, locked.foundation.base.platform
        wanted = self.survey(spec, locked.foundation).builds.get(path)
        if not wanted:
            return None
        for its_spec, base in sorted(bases, key=lambda pair: pair[1].content):
            with suppress(Refused, Unavailable):
                if base.platform == platform and self._survey_base(its_spec, base).builds.get(path) == wanted:
                    return base
        return None

    def build(
        self,
        spec: Spec,
        rendered: Rendered,
        file: Path,
        context: Path,
        tag: str,
        options: BuildOptions,
        unpacker: LockedBase | None = None,
    ) -> None:
        # A builder outside the engine cannot see the engine's tags.
        published = published_base(rendered.base) if options.builder else None
        arguments = {"BASE": str(published.through(self.mirrors)) if published else rendered.base.local_tag}
        arguments |= {"UNPACKER": unpacker.local_tag} if unpacker else {}
        platform, options = rendered.base.platform, options.for_cell(slug(spec.cell.name))
        build(
            self.session.engine,
            file,
            context,
            tag,
            platform=platform,
            arguments=arguments,
            log=self.log(spec),
            options=options,
        )

    def survey(self, spec: Spec, foundation: Foundation) -> Survey:
        python = spec.settings.python
        named = python if python and python.startswith("/") else None
        text = self._seen(spec, foundation, survey.survey_text, named)
        return self.session.once.do(("survey", text), lambda: Survey.parse(text))

    def _survey_base(self, spec: Spec, base: LockedBase) -> Survey:
        return self.survey(spec, Foundation(request=foundation_request(spec), base=base))

    def describe_python(self, spec: Spec, foundation: Foundation, python: str) -> dict[str, Any]:
        return dict(self._seen(spec, foundation, survey.describe_python, python))

    def _seen(self, spec: Spec, foundation: Foundation, look: Callable[..., Any], python: str | None) -> Any:
        key = (look.__name__, __version__, self.key(spec, foundation), python)

        def recall_or_look() -> Any:
            seen = self.session.store.recall(key)
            if seen is None:
                seen = look(self.session.runner, self.image(spec, foundation), python)
                self.session.store.remember(key, seen)
            return seen

        return self.session.once.do(key, recall_or_look)
