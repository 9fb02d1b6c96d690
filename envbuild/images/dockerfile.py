"""Renders a locked cell to a Dockerfile."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from envbuild import files
from envbuild.buildkit.context import Context
from envbuild.buildkit.templating import render
from envbuild.home.store import Store
from envbuild.images.layers import plan_layers
from envbuild.model.cell import Spec
from envbuild.model.document import digest_of
from envbuild.model.lock import Foundation, LockedBase, LockedCell
from envbuild.model.names import ImageName
from envbuild.tarstream import FIXED_TIME


@dataclass(frozen=True)
class Rendered:
    text: str
    context: Context
    base: LockedBase

    @property
    def key(self) -> str:
        """Equal keys build equal images."""
        return digest_of([self.base.content, [line for line in self.text.splitlines() if line and line[0] != "#"]])


def write_dockerfile(path: Path, text: str) -> None:
    """Its time comes from its text: Docker 20.10 builds the previous Dockerfile again if size and time are equal."""
    files.write_text(path, text)
    time = FIXED_TIME + int(digest_of(text)[:8], 16) % 2**30
    os.utime(path, (time, time))


def published_base(base: LockedBase) -> ImageName | None:
    return replace(ImageName.parse(base.image), digest=base.digest) if base.digest else None


def is_tar(file: str) -> bool:
    return bool(re.search(r"\.(tar(\.\w+)?|tgz)$", file))


def copy_target(source: str, target: str, spec: Spec) -> str:
    path = spec.path(source)
    return target + path.name if target.endswith("/") and not path.is_dir() else target


def _foundation_values(spec: Spec, foundation: Foundation, context: Context) -> dict[str, object]:
    archives = [
        {"folder": context.locked("archives", [locked]), "install": archive.install, "tar": is_tar(locked.file)}
        | {"file": locked.file, "sha256": locked.sha256}
        for archive, locked in zip(spec.settings.archives, foundation.archives, strict=True)
    ]
    return {
        "draft": False,
        "base": str(published_base(foundation.base) or foundation.base.local_tag),
        "base_name": foundation.base.image,
        "base_user": foundation.base.user,
        "debs": foundation.system,
        "debs_folder": context.locked("debs", foundation.system),
        "archives": archives,
    }


def render_foundation(spec: Spec, foundation: Foundation, store: Store) -> Rendered:
    context = Context(store)
    return Rendered(
        render("Dockerfile.base", **_foundation_values(spec, foundation, context)), context, foundation.base
    )


def render_cell(spec: Spec, locked: LockedCell, store: Store) -> Rendered:
    context, layers = Context(store), plan_layers(locked.wheels)
    text = render(
        "cell.Dockerfile.j2",
        **_foundation_values(spec, locked.foundation, context),
        spec=spec,
        python=locked.python,
        scripts=context.scripts(),
        layers=[(layer, context.locked("wheels", layer.wheels)) for layer in layers],
        placeholders=context.placeholders() if any(layer.in_place for layer in layers) else [],
        copies=[
            (context.copied(spec.path(source)), copy_target(source, target, spec))
            for source, target in sorted(spec.settings.files.items(), key=lambda item: item[::-1])
        ],
    )
    return Rendered(text, context, locked.foundation.base)
