"""Writes a manifest's inventory as a CycloneDX SBOM."""

import re

from cyclonedx.model import Property
from cyclonedx.model.bom import Bom
from cyclonedx.model.component import Commit, Component, ComponentType, Pedigree
from cyclonedx.output.json import JsonV1Dot6
from packageurl import PackageURL

from envbuild.model.manifest import Inventory, Manifest

# Maps the start of PRETTY_NAME in /etc/os-release to Trivy's name for that system. Others use their first word.
_FAMILIES = {
    "AlmaLinux": "alma",
    "CentOS Stream": "centos-stream",
    "Microsoft Azure Linux": "azurelinux",
    "openSUSE Leap": "opensuse-leap",
    "Red Hat": "redhat",
    "SUSE Linux Enterprise Server": "sles",
}


def as_cyclonedx(manifest: Manifest) -> str:
    inventory = manifest.inventory
    pretty_name = (inventory.os or "").strip()
    os_packages = _os_packages(inventory, _family(pretty_name or "unknown"))
    bom = Bom(components=_python_packages(manifest) + os_packages)
    if inventory.sdk:
        bom.components.add(_sdk(manifest))
    image = _image(manifest)
    bom.metadata.component = image
    if pretty_name:
        system = _operating_system(pretty_name)
        bom.components.add(system)
        bom.register_dependency(system, os_packages)
    bom.register_dependency(image, bom.components)
    return JsonV1Dot6(bom).output_as_string(indent=2) + "\n"


def _image(manifest: Manifest) -> Component:
    return Component(
        name=manifest.name,
        version=manifest.tag,
        type=ComponentType.CONTAINER,
        bom_ref=manifest.id,
        properties=[Property(name="envbuild:manifest", value=manifest.id)],
    )


def _python_packages(manifest: Manifest) -> list[Component]:
    components = []
    for name, version in manifest.inventory.packages.items():
        origin = manifest.built_from.get(name)
        pedigree = None
        if origin and origin.commit:
            pedigree = Pedigree(commits=[Commit(uid=origin.commit)])
        components.append(_package(PackageURL("pypi", None, name, version), pedigree))
    return components


def _os_packages(inventory: Inventory, family: str) -> list[Component]:
    kind = "deb" if "dpkg" in inventory.system else "rpm"
    components = []
    for name, version in inventory.system.items():
        # rpm lists each key that it trusts as a package.
        if name != "gpg-pubkey":
            components.append(_package(PackageURL(kind, family, name, version)))
    return components


def _package(url: PackageURL, pedigree: Pedigree | None = None) -> Component:
    return Component(name=url.name, version=url.version, purl=url, bom_ref=str(url), pedigree=pedigree)


def _sdk(manifest: Manifest) -> Component:
    name = f"{manifest.annotations.stack}-sdk"
    return Component(name=name, version=manifest.inventory.sdk, type=ComponentType.FRAMEWORK, bom_ref=name)


def _operating_system(pretty_name: str) -> Component:
    """Scanners use this component's name and version to choose the advisories for OS packages."""
    return Component(
        name=_family(pretty_name),
        version=_release(pretty_name),
        description=pretty_name,
        type=ComponentType.OPERATING_SYSTEM,
        bom_ref="operating-system",
    )


def _family(pretty_name: str) -> str:
    for beginning, family in _FAMILIES.items():
        if pretty_name.startswith(beginning):
            return family
    return pretty_name.split()[0].lower()


def _release(pretty_name: str) -> str | None:
    """The version, with at most two parts. Advisories are published for Ubuntu 22.04, not for 22.04.4."""
    found = re.search(r"\d+(\.\d+)?", pretty_name)
    return found[0] if found else None
