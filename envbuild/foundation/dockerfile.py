"""Renders a foundation: the first stage of a cell's Dockerfile."""

import re
from dataclasses import replace

from envbuild.buildkit.context import Context
from envbuild.buildkit.dockerfile import Rendered
from envbuild.buildkit.templating import render
from envbuild.home.store import Store
from envbuild.model.cell import Spec
from envbuild.model.lock import Foundation, LockedBase
from envbuild.model.names import ImageName

TEMPLATE = "Dockerfile.base"


def published_base(base: LockedBase) -> ImageName | None:
    return replace(ImageName.parse(base.image), digest=base.digest) if base.digest else None


def is_tar(file: str) -> bool:
    return bool(re.search(r"\.(tar(\.\w+)?|tgz)$", file))


def foundation_values(spec: Spec, foundation: Foundation, context: Context) -> dict[str, object]:
    archives = [
        {"folder": context.locked("archives", [locked]), "install": archive.install, "tar": is_tar(locked.file)}
        | {"file": locked.file, "sha256": locked.sha256}
        # The bare base, before its archives are locked, has none.
        for archive, locked in zip(spec.settings.archives, foundation.archives, strict=False)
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
    return Rendered(render(TEMPLATE, **foundation_values(spec, foundation, context)), context, foundation.base)


def changes_the_base(rendered: Rendered) -> bool:
    return any(line != "USER root" and not line.startswith(("ARG ", "FROM ")) for line in rendered.instructions)
