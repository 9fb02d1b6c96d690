"""Explains why a cell's packages cannot be locked, and what to do about it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from urllib.parse import urlsplit

from envbuild.downloads.sources import Source
from envbuild.errors import Refused
from envbuild.packages.candidates import Finder
from envbuild.packages.index import Listing, ReleaseFile
from envbuild.packages.needs import PYTHON, VALID_METADATA, Need, describe_needs, group_by_package
from envbuild.packages.target import Target

_MAX_VERSIONS = 8
_MAX_FILES = 3


def no_solution(causes: Sequence[Need], matrix_needs: Mapping[str, list[Need]], finder: Finder) -> Refused:
    """`causes` are the needs that the search could not meet."""
    by_package = group_by_package(causes)
    if list(by_package) == [VALID_METADATA]:
        message = "\n".join(f"{line}." for line in describe_needs(causes))
        return Refused("bad-wheel", message, "Choose another version, or write `deps: false`.")

    lines: list[str] = []
    for name, needs in by_package.items():
        needs.extend(matrix_needs.get(name, ()))
        lines += describe_needs(needs)
        lines += _describe_available(name, needs, finder)
    details = "".join(f"\n  {line}" for line in lines)

    if all(_is_missing(name, needs, finder) for name, needs in by_package.items()):
        hint = "Check the name and the version. If another source has it, add that to `sources`, and name it in `from`."
        return Refused("missing-package", f"Nothing was found for {', '.join(by_package)}:{details}", hint)
    hint = "Change one of them. To ignore the dependencies that a package declares, write `deps: false` in its entry."
    return Refused("conflict", f"These requirements conflict:{details}", hint)


def _is_missing(name: str, needs: list[Need], finder: Finder) -> bool:
    """If one need has no candidate even on its own, the package is missing, and the needs are not in conflict."""
    if name in (PYTHON, VALID_METADATA) or not finder.may_download(name):
        return False
    return not all(_has_candidate(need, finder) for need in needs)


def _has_candidate(need: Need, finder: Finder) -> bool:
    return any(finder.candidates(need.name, [need]))


def _describe_available(name: str, needs: list[Need], finder: Finder) -> Iterator[str]:
    if name == VALID_METADATA:
        return
    if name == PYTHON:
        yield f"the base has {finder.target}"
        return

    if name in finder.target.packages:
        yield f"the base has {name} {finder.target.installed_version(name)}"
    if name in finder.direct_wheels:
        yield f"the matrix gives {name} {finder.direct_wheels[name].version} by its path, URL or repository"
    elif finder.is_protected(name):
        yield f"the base's {name} is replaced only if an axis or `from` asks for another build"
    elif finder.is_forbidden(name):
        yield f"the stack forbids {name}"
    else:
        yield from _describe_sources(name, needs, finder)


def _describe_sources(name: str, needs: list[Need], finder: Finder) -> Iterator[str]:
    usable = finder.usable_files(name)
    for source, listing in zip(finder.rules.sources(name), finder.listings(name), strict=True):
        yield from _describe_source(name, source, listing, usable, finder.target)

    for file in usable:
        if file.link.yanked and all(need.allows(str(file.version)) for need in needs):
            reason = f" ({file.link.yanked_reason})" if file.link.yanked_reason else ""
            yield f"{name} {file.version} would fit, and was yanked{reason}; to use it, pin {name}=={file.version}"
            break

    must_be_binary = finder.rules.must_be_binary(name)
    if must_be_binary is not None:
        option = "--only-binary" if must_be_binary else "--no-binary"
        yield f"a requirements file has {option} for {name}"


def _describe_source(
    name: str, source: Source, listing: Listing, usable: list[ReleaseFile], target: Target
) -> Iterator[str]:
    if not listing.versions:
        yield f"{source} has no {name}"
        return
    usable_versions = sorted({file.version for file in usable if file.source == source.name})
    if usable_versions:
        yield f"{source} has {_join(usable_versions[-_MAX_VERSIONS:])} for {target}"
        return
    newest_files = [file.link.file for file in listing.files(max(listing.versions))]
    yield f"{source} has no {name} for {target}"
    yield f"it has only files for another Python, platform, SDK or hash, such as {_join(newest_files[-_MAX_FILES:])}"


def needed_by_url(needs: Sequence[Need]) -> Refused:
    lines = [f"{need.required_by} needs {need.name} from a URL, which the matrix does not give." for need in needs]
    entries = dict.fromkeys(f'"{need.name} @ {_url_for_entry(need.url or "")}"' for need in needs)
    hint = f"Add to `packages`: {_join(entries)}. An index may have a different package under that name."
    return Refused("url-dependency", "\n".join(lines), hint)


def _url_for_entry(url: str) -> str:
    """Removes the login and the query. It keeps what an entry needs: an ssh user, the ref and the fragment."""
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    is_ssh_user = parts.scheme.endswith("ssh") and ":" not in login
    netloc = parts.netloc if is_ssh_user else host
    fragment = f"#{parts.fragment}" if parts.fragment else ""
    return f"{parts.scheme}://{netloc}{parts.path}{fragment}"


def _join(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))
