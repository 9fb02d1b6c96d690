"""Describes a cell's Python packages as data, whose hash tells whether the lock is stale.

Locks store that hash, so the shape of this data must not change. A key that was added to the matrix later is left out
when it is not used, which keeps older locks valid.
"""

from packaging.requirements import Requirement

from envbuild.matrix.labels import entry_label, label
from envbuild.model.cell import Spec
from envbuild.model.document import digest_of
from envbuild.model.names import package_name
from envbuild.model.packages import Package

_LATER_KEYS = {"subdirectory", "name", "extras", "marker", "editable", "network", "build_env", "config_settings"}


def packages_request(spec: Spec) -> dict[str, object]:
    request: dict[str, object] = {
        "axes": spec.axis_pins,
        "packages": sorted({digest_of(_package(package)) for package in spec.packages}),
        "constraints": sorted({digest_of(_requirement(text)) for text in spec.constraints}),
        "own": {name: spec.source_of(package_name(name)) for name in spec.stack.packages},
        "builds": [spec.settings.prefer_builds, sorted(spec.settings.refuse_builds), sorted(spec.stack.forbid)],
    }
    if spec.removed:
        request["remove"] = sorted(spec.removed)
    if spec.file_options:
        request["files"] = {name: options.request() for name, options in spec.file_options.items()}
    return request


def _package(package: Package) -> object:
    request = [_origin(package), package.source, package.deps, sorted(package.hashes), sorted(package.build_requires)]
    later_keys = package.model_dump(include=_LATER_KEYS, exclude_defaults=True)
    return [*request, later_keys] if later_keys else request


def _origin(package: Package) -> object:
    if package.require:
        return _requirement(package.require)
    return label(package.path) if package.path else entry_label(package)


def _requirement(text: str) -> object:
    """Normalize a requirement, so that spaces, case and order do not make the lock stale."""
    parsed = Requirement(text)
    specifiers = sorted(part.operator + part.version.lstrip("vV") for part in parsed.specifier)
    return [package_name(parsed.name), sorted(map(package_name, parsed.extras)), specifiers, str(parsed.marker)]
