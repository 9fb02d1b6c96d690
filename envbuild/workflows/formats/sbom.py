"""A manifest's inventory as a CycloneDX SBOM."""

import re

from cyclonedx.model import Property
from cyclonedx.model.bom import Bom
from cyclonedx.model.component import Commit, Component, ComponentType, Pedigree
from cyclonedx.output.json import JsonV1Dot6
from packageurl import PackageURL

from envbuild.model.manifest import Manifest

# How a PRETTY_NAME begins, and Trivy's name for that system. Any other goes by its first word.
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
    family = _family(pretty_name or "unknown")
    system_kind = "deb" if "dpkg" in inventory.system else "rpm"

    def package(kind: str, namespace: str | None, name: str, version: str) -> Component:
        url = PackageURL(kind, namespace, name, version)
        origin = manifest.built_from.get(name) if kind == "pypi" else None
        pedigree = Pedigree(commits=[Commit(uid=origin.commit)]) if origin and origin.commit else None
        return Component(name=url.name, version=url.version, purl=url, bom_ref=str(url), pedigree=pedigree)

    # rpm lists each key that it trusts as a package.
    installed = [entry for entry in inventory.system.items() if entry[0] != "gpg-pubkey"]
    system_packages = [package(system_kind, family, *entry) for entry in installed]
    components = [package("pypi", None, *entry) for entry in inventory.packages.items()] + system_packages
    if inventory.sdk:
        name = f"{manifest.annotations.stack}-sdk"
        components.append(Component(name=name, version=inventory.sdk, type=ComponentType.FRAMEWORK, bom_ref=name))
    bom = Bom(components=components)
    bom.metadata.component = image = Component(
        name=manifest.name,
        version=manifest.tag,
        type=ComponentType.CONTAINER,
        bom_ref=manifest.id,
        properties=[Property(name="envbuild:manifest", value=manifest.id)],
    )
    if pretty_name:
        # Scanners choose the advisories for OS packages by this component's name and version.
        system = Component(
            name=family,
            version=_release(pretty_name),
            description=pretty_name,
            type=ComponentType.OPERATING_SYSTEM,
            bom_ref="operating-system",
        )
        bom.components.add(system)
        bom.register_dependency(system, system_packages)
    bom.register_dependency(image, bom.components)
    return JsonV1Dot6(bom).output_as_string(indent=2) + "\n"


def _family(pretty_name: str) -> str:
    for beginning, family in _FAMILIES.items():
        if pretty_name.startswith(beginning):
            return family
    return pretty_name.split()[0].lower()


def _release(pretty_name: str) -> str | None:
    """Advisories are for Ubuntu 22.04, not for 22.04.4."""
    found = re.search(r"\d+(\.\d+)?", pretty_name)
    return found[0] if found else None
