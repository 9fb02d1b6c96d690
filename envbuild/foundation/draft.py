"""Makes the template's values for the first stage of a draft, which installs OS packages from their repositories."""

from pathlib import PurePath, PurePosixPath

from envbuild.foundation.activation import scripts_of, sourcing_shell
from envbuild.foundation.dockerfile import PreInstall, is_tar
from envbuild.foundation.system import apt, dnf
from envbuild.foundation.system.locker import MANAGERS
from envbuild.foundation.system.manager import PackageManager
from envbuild.matrix.base_family import likely_manager
from envbuild.model.cell import Spec
from envbuild.model.fields import is_package_file, is_url
from envbuild.model.names import slug
from envbuild.model.settings import AptRepository, Archive, DnfRepository, Settings


def draft_values(spec: Spec) -> dict[str, object]:
    settings = spec.settings
    scripts = scripts_of(settings)
    return {
        "draft": True,
        "base": settings.base,
        "base_name": settings.base,
        "base_user": None,
        "manager": likely_manager(settings),
        "system": _requests(settings.system),
        "apt": _apt_values(settings),
        "dnf": _dnf_values(settings),
        "archives": [_archive(archive, settings.sources) for archive in settings.archives],
        "sourcing_shell": sourcing_shell(scripts) if scripts else None,
        "pre_install": PreInstall.of(spec),
    }


def _requests(entries: list[str]) -> dict[str, list[str]]:
    """Write the entries of `system` for each package manager, because a draft may not know which the base has."""
    if not entries:
        return {}
    return {name: [_request(manager, entry) for entry in entries] for name, manager in MANAGERS.items()}


def _request(manager: PackageManager, entry: str) -> str:
    if not is_package_file(entry):
        return manager.request(entry)
    return entry if is_url(entry) else f"/mnt/{entry}"


def _apt_values(settings: Settings) -> dict[str, object]:
    mirror = settings.apt.mirror
    return {
        "mirror_edit": apt.mirror_edit(mirror) if mirror else None,
        "repositories": [_apt_repository(repository, settings.sources) for repository in settings.apt.repos],
    }


def _apt_repository(repository: AptRepository, sources: dict[str, str]) -> dict[str, object]:
    url = sources.get(repository.name or "", repository.url).rstrip("/")
    key = repository.key
    # Such a key is a package in the repository itself.
    if key and key.startswith("pool/"):
        key = f"{url}/{key}"
    return {
        "url": url if is_url(url) else f"file:/mnt/{url}",
        "suite": repository.suite,
        "components": repository.components,
        "trusted": repository.trusted,
        "key": key,
        "remote_key": is_url(key or ""),
    }


def _dnf_values(settings: Settings) -> dict[str, object]:
    mirror = settings.dnf.mirror
    numbered = enumerate(settings.dnf.repos, 1)
    return {
        "mirror_edit": dnf.mirror_edit(mirror) if mirror else None,
        "own_archive": dnf.OWN_ARCHIVE,
        "repositories": [_dnf_repository(number, repository, settings.sources) for number, repository in numbered],
    }


def _dnf_repository(number: int, repository: DnfRepository, sources: dict[str, str]) -> list[str]:
    address = _url_in_build(sources.get(repository.name or "", repository.url))
    key = _url_in_build(repository.key) if repository.key else None
    return dnf.repo_section(number, address, key, trusted=repository.trusted)


def _url_in_build(location: str) -> str:
    """During the build, the matrix's folder is mounted at /mnt."""
    if is_url(location):
        return location
    return f"file://{PurePosixPath('/mnt', location.lstrip('/'))}"


def _archive(archive: Archive, sources: dict[str, str]) -> dict[str, object]:
    folder = sources.get(archive.source or "")
    file = f"{folder.rstrip('/')}/{archive.file}" if folder else archive.file
    return {
        "file": file,
        "name": slug(PurePath(file).name),
        "remote": is_url(file),
        "sha256": archive.sha256,
        "tar": is_tar(file),
        "install": archive.install,
    }
