"""Renders a foundation: the first stage of a cell's Dockerfile."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from envbuild.buildkit.context import Context
from envbuild.buildkit.dockerfile import Rendered
from envbuild.buildkit.templating import in_order_of_use, render
from envbuild.foundation.activation import scripts_of
from envbuild.foundation.system.locker import manager_of
from envbuild.home.store import Store
from envbuild.model.cell import Spec
from envbuild.model.lock import Foundation, LockedBase, LockedFile
from envbuild.model.names import ImageName
from envbuild.model.settings import Archive

TEMPLATE = "Dockerfile.base"


@dataclass(frozen=True)
class PreInstall:
    """The commands of `pre_install`, and the variables that are set only while those commands run."""

    commands: list[str]
    env: list[tuple[str, str]]
    build_env: list[tuple[str, str]]

    @classmethod
    def of(cls, spec: Spec) -> "PreInstall":
        settings = spec.settings
        if not settings.pre_install:
            # With no variables here, cells that differ only in their variables share a foundation.
            return cls([], [], [])
        env = [*in_order_of_use(spec.stack_env), *in_order_of_use(settings.env)]
        return cls(settings.pre_install, env, sorted(settings.build_env.items()))


def published_base(base: LockedBase) -> ImageName | None:
    """Return the name by which the base can be pulled, or None if it was never in a registry."""
    if not base.digest:
        return None
    return replace(ImageName.parse(base.image), digest=base.digest)


def is_tar(file: str) -> bool:
    return bool(re.search(r"\.(tar(\.\w+)?|tgz)$", file))


def foundation_values(
    spec: Spec, foundation: Foundation, activated: Mapping[str, str], context: Context
) -> dict[str, object]:
    """Return the values for the template, and add the foundation's files to the build context."""
    # The lengths differ when the bare base is inspected, because that foundation has no archives.
    pairs = zip(spec.settings.archives, foundation.archives, strict=False)
    archives = [_archive_values(archive, locked, context) for archive, locked in pairs]
    manager = manager_of(foundation.system)
    # This is `debs` or `rpms`.
    system_kind = manager.suffix.removeprefix(".") + "s"
    return {
        "draft": False,
        "base": str(published_base(foundation.base) or foundation.base.local_tag),
        "base_name": foundation.base.image,
        "base_user": foundation.base.user,
        "manager": manager.name,
        "system": foundation.system,
        "system_folder": context.locked(system_kind, foundation.system),
        "archives": archives,
        "scripts": list(scripts_of(spec.settings)),
        "activated": activated,
        "pre_install": PreInstall.of(spec),
    }


def _archive_values(archive: Archive, locked: LockedFile, context: Context) -> dict[str, object]:
    return {
        "folder": context.locked("archives", [locked]),
        "file": locked.file,
        "sha256": locked.sha256,
        "tar": is_tar(locked.file),
        "install": archive.install,
    }


def render_foundation(spec: Spec, foundation: Foundation, activated: Mapping[str, str], store: Store) -> Rendered:
    context = Context(store)
    text = render(TEMPLATE, **foundation_values(spec, foundation, activated, context))
    return Rendered(text, context, foundation.base)


def changes_the_base(rendered: Rendered) -> bool:
    """Tell whether the Dockerfile does more than name its base and become root."""
    return any(line != "USER root" and not line.startswith(("ARG ", "FROM ")) for line in rendered.instructions)
