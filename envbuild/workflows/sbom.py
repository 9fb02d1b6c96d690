"""A manifest's inventory in other tools' formats."""

from envbuild.model.manifest import Manifest


def as_requirements(manifest: Manifest) -> str:
    return "".join(f"{name}=={version}\n" for name, version in sorted(manifest.inventory.packages.items()))


def as_cyclonedx(manifest: Manifest) -> str:
    from cyclonedx.model import Property
    from cyclonedx.model.bom import Bom
    from cyclonedx.model.component import Component, ComponentType
    from cyclonedx.output.json import JsonV1Dot6
    from packageurl import PackageURL

    inventory = manifest.inventory
    distribution = (inventory.os or "unknown").split()[0].lower()
    system_kind = "deb" if "dpkg" in inventory.system else "rpm"
    urls = [PackageURL("pypi", None, name, version) for name, version in inventory.packages.items()]
    urls += [PackageURL(system_kind, distribution, name, version) for name, version in inventory.system.items()]
    components = [Component(name=url.name, version=url.version, purl=url, bom_ref=str(url)) for url in urls]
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
    bom.register_dependency(image, components)
    return JsonV1Dot6(bom).output_as_string(indent=2) + "\n"
