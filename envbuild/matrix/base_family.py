"""Guesses a base's package manager from the matrix alone, because `check` and drafts cannot look inside the base."""

import re

from envbuild.model.cell import Reason, Spec
from envbuild.model.settings import Settings

_NONE = "none"
_SUFFIXES = {"apt": ".deb", "dnf": ".rpm"}
# The words in an image's name that tell its package manager. Kylin uses RPMs, but Ubuntu Kylin and openKylin do not.
_WORDS = {
    "apt": r"ubuntu(kylin)?|openkylin|debian|focal|jammy|noble|bullseye|bookworm|trixie",
    "dnf": r"openeuler|euleros|kylinv?|rhel|ubi|centos|rockylinux|almalinux|fedora|anolis(os)?|amazonlinux|oraclelinux",
    _NONE: r"alpine|distroless|opensuse",
}


def _manager_in_name(base: str) -> str | None:
    """The last known word decides, because a tag says more than a repository's name."""
    name, _, _digest = base.lower().partition("@")
    # The first part is a registry or an owner, which says nothing about this image.
    _, _, without_owner = name.partition("/")
    for word in reversed(re.findall(r"[a-z]+", without_owner or name)):
        for manager, words in _WORDS.items():
            if re.fullmatch(words, word):
                return manager
    return None


def _has_files_for(settings: Settings, manager: str) -> bool:
    return any(entry.endswith(_SUFFIXES[manager]) for entry in settings.system)


def _managers_written_for(settings: Settings) -> list[str]:
    """Return the managers that the matrix has package files for, or else those that it has settings for."""
    with_files = [manager for manager in _SUFFIXES if _has_files_for(settings, manager)]
    if with_files:
        return with_files
    manager_settings = {"apt": settings.apt.compact(), "dnf": settings.dnf.compact()}
    return [manager for manager, keys in manager_settings.items() if keys]


def likely_manager(settings: Settings) -> str | None:
    """Return `apt` or `dnf`, or None if nothing in the matrix tells which."""
    named = _manager_in_name(settings.base or "")
    if named in _SUFFIXES:
        return named
    written_for = _managers_written_for(settings)
    return written_for[0] if len(written_for) == 1 else None


def check_system_packages(spec: Spec) -> None:
    """Mark the cell as unverified if its OS packages do not fit its base. It is not rejected, as a name may mislead."""
    settings = spec.settings
    manager = _manager_in_name(settings.base or "")
    if not settings.system or not manager:
        return
    mismatch = _mismatch(settings, manager)
    if not mismatch:
        return
    cell = spec.cell
    reason = Reason(f"By its name, {settings.base} has {mismatch}.", "the base's name")
    cell.reasons = [reason] if cell.verdict == "supported" else [reason, *cell.reasons]
    cell.verdict = "unverified"


def _mismatch(settings: Settings, manager: str) -> str | None:
    """Return the end of the sentence "The base has ...", or None if the settings fit the manager."""
    if manager == _NONE:
        return "neither apt nor dnf, and `system` needs one of them"
    other = "dnf" if manager == "apt" else "apt"
    if _has_files_for(settings, other):
        return f"{manager}, which cannot install the {_SUFFIXES[other]} files in `system`"
    repositories = {"apt": settings.apt.repos, "dnf": settings.dnf.repos}
    if repositories[other] and not repositories[manager]:
        return f"{manager}, which cannot use the repositories in `{other}.repos`"
    return None
