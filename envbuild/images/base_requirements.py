"""Finds the base's packages whose requirements the locked wheels no longer meet."""

import re
from collections.abc import Collection, Iterator, Mapping

from packaging.requirements import InvalidRequirement, Requirement

from envbuild.foundation.descriptions import Python
from envbuild.images.conflicts import Conflict
from envbuild.images.installed_wheel import InstalledWheel
from envbuild.model.names import package_name
from envbuild.packages.target import Target


def broken_requirements(
    wheels: Mapping[str, InstalledWheel], python: Python, removed: Collection[str]
) -> Iterator[Conflict]:
    for name, package in python.packages.items():
        if name in wheels or name in removed:
            continue
        for requirement in package["requires"]:
            wheel = wheels.get(_required_name(requirement))
            if wheel and _is_unmet(requirement, wheel.version, python):
                message = (
                    f"The base's {name} {package['version']} needs {requirement}, "
                    f"and the image will have {wheel.name} {wheel.version}."
                )
                yield Conflict((name, wheel.name), message)


def _required_name(requirement: str) -> str:
    """A base has thousands of requirements. Taking only the name is much faster than parsing each one."""
    return package_name(re.split(r"[^\w.-]", requirement)[0])


def _is_unmet(text: str, version: str, python: Python) -> bool:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        return False
    return Target.of(python).applies(requirement) and not requirement.specifier.contains(version, prereleases=True)
