"""Says why a cell's packages cannot be locked, and what to do about it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from urllib.parse import urlsplit

from envbuild.errors import Refused
from envbuild.packages.candidates import Finder
from envbuild.packages.needs import PYTHON, VALID_METADATA, Need
from envbuild.packages.target import Target

_MOST_VERSIONS = 8
_MOST_FILES = 3


def no_solution(causes: Sequence[Need], limits: Mapping[str, list[Need]], finder: Finder, target: Target) -> Refused:
    by_name: dict[str, list[Need]] = {}
    for need in causes:
        by_name.setdefault(need.name, []).append(need)
    if list(by_name) == [VALID_METADATA]:
        message = "\n".join(dict.fromkeys(f"{need}." for need in causes))
        return Refused("bad-wheel", message, "Choose another version, or write `deps: false`.")

    lines: list[str] = []
    for name, needs in by_name.items():
        needs += limits.get(name, ())
        lines += dict.fromkeys(map(str, needs))
        lines += _what_there_is(name, needs, finder, target)
    details = "".join(f"\n  {line}" for line in lines)
    if all(_is_lacking(name, needs, finder) for name, needs in by_name.items()):
        hint = "Check the name and the version. If another source has it, add that to `sources`, and name it in `from`."
        return Refused("missing-package", f"Nothing was found for {', '.join(by_name)}:{details}", hint)
    hint = "Change one side, or write `deps: false` on a package whose declared needs you overrule."
    return Refused("conflict", f"These cannot all hold:{details}", hint)


def _is_lacking(name: str, needs: list[Need], finder: Finder) -> bool:
    """It is no conflict if one need fails even alone."""
    if name in (PYTHON, VALID_METADATA) or not finder.may_fetch(name):
        return False
    return any(next(finder.candidates(name, [need]), None) is None for need in needs)


def _what_there_is(name: str, needs: list[Need], finder: Finder, target: Target) -> Iterator[str]:
    if name == VALID_METADATA:
        return
    if name == PYTHON:
        yield f"the base has {target}"
        return
    if name in target.packages:
        yield f"the base has {name} {target.packages[name]['version']}"
    if name in finder.fixed:
        yield f"the matrix gives {name} {finder.fixed[name].version} by its path, URL or repository"
    elif finder.is_protected(name):
        yield f"the base's {name} is replaced only when an axis or `from` asks"
    elif finder.is_forbidden(name):
        yield f"the stack lets no {name} in"
    else:
        yield from _what_sources_have(name, needs, finder, target)


def _what_sources_have(name: str, needs: list[Need], finder: Finder, target: Target) -> Iterator[str]:
    usable = finder.releases(name)
    for source, listing in zip(finder.origins.sources(name), finder.listings(name), strict=True):
        if not listing.versions:
            yield f"{source} has no {name}"
            continue
        offered = sorted({release.version for release in usable if release.source == source.name})
        yield f"{source} has {_joined(offered[-_MOST_VERSIONS:]) or f'no {name}'} for {target}"
        if not offered:
            files = [release.link.file for release in listing.releases(max(listing.versions))][-_MOST_FILES:]
            yield f"it has only files for another Python, platform, SDK or hash, such as {_joined(files)}"
    for release in usable:
        if release.link.yanked and all(need.admits(str(release.version)) for need in needs):
            reason = f" ({release.link.yanked_because})" if release.link.yanked_because else ""
            yield f"{name} {release.version} would fit, and was yanked{reason}; only {name}=={release.version} takes it"
            break
    if (binary := finder.origins.must_be_binary(name)) is not None:
        yield f"a requirements file has {'--only-binary' if binary else '--no-binary'} for it"


def _joined(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def needed_by_url(needs: Sequence[Need]) -> Refused:
    entries = dict.fromkeys(f'"{need.name} @ {_shown(need.url or "")}"' for need in needs)
    message = "\n".join(f"{need.asker} needs {need.name} from a URL, which the matrix does not give." for need in needs)
    hint = f"Add to `packages`: {_joined(entries)}. A package of that name in an index may be another one."
    return Refused("url-dependency", message, hint)


def _shown(url: str) -> str:
    """Without its secrets, and with the ref and the fragment that an entry needs."""
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    is_ssh_user = parts.scheme.endswith("ssh") and ":" not in login
    fragment = f"#{parts.fragment}" if parts.fragment else ""
    return f"{parts.scheme}://{parts.netloc if is_ssh_user else host}{parts.path}{fragment}"
