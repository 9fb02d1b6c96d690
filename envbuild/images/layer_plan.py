"""Groups wheels into layers, so that a small change to the lock changes only a small layer."""

import hashlib
from collections.abc import Iterator, Sequence

from envbuild.errors import Refused
from envbuild.model.image import MAX_LAYERS
from envbuild.model.lock import LockedWheel

# Wheels of at least this size, such as torch, are expected to change seldom.
HEAVY_BYTES = 4 << 20
# The limit on the compressed size of wheels that share a layer. It is raised when there would be too many layers.
_LAYER_BYTES = 1 << 20
_MAX_WHEEL_LAYERS = 80
# Users build on these images, so some layers are left for them.
_SPARE_LAYERS = 25
# On a deep base, the wheels may have this many layers even if that uses up spare ones.
_WHEEL_LAYERS_ON_DEEP_BASE = 8

Group = list[LockedWheel]


def install_groups(wheels: Sequence[LockedWheel]) -> list[Group]:
    """Return up to two groups, each sorted by name: the heavy wheels with their dependencies, and then the rest."""
    stable_names = _heavy_wheels_and_dependencies(wheels)
    by_name = sorted(wheels, key=lambda wheel: wheel.name)
    stable = [wheel for wheel in by_name if wheel.name in stable_names]
    rest = [wheel for wheel in by_name if wheel.name not in stable_names]
    return [group for group in (stable, rest) if group]


def _heavy_wheels_and_dependencies(wheels: Sequence[LockedWheel]) -> set[str]:
    needs = {wheel.name: wheel.needs for wheel in wheels}
    names = {wheel.name for wheel in wheels if wheel.size >= HEAVY_BYTES}
    unvisited = list(names)
    while unvisited:
        for dependency in needs.get(unvisited.pop(), ()):
            if dependency not in names:
                names.add(dependency)
                unvisited.append(dependency)
    return names


def plan_layers(wheels: Sequence[LockedWheel], other_layers: int) -> list[Group]:
    """Return the wheels of each layer, lowest first. `other_layers` counts the layers below and above the wheels."""
    groups = install_groups(wheels)
    free_layers = MAX_LAYERS - other_layers
    if free_layers < len(groups):
        message = f"The image would have {other_layers + len(groups)} layers, and Docker loads at most {MAX_LAYERS}."
        raise Refused("too-many-layers", message, "Use a base with fewer layers, or join the steps of `post_install`.")
    preferred = max(free_layers - _SPARE_LAYERS, _WHEEL_LAYERS_ON_DEEP_BASE)
    max_layers = min(preferred, free_layers, _MAX_WHEEL_LAYERS)

    size_limit = _LAYER_BYTES
    layers = _layers_within(groups, size_limit)
    while len(layers) > max_layers:
        # The limit grows in small steps, so that few layers change when one more wheel makes it grow.
        size_limit += size_limit // 8
        layers = _layers_within(groups, size_limit)
    return layers


def _layers_within(groups: Sequence[Group], size_limit: int) -> list[Group]:
    """Give each wheel over the limit a layer of its own, and let the smaller wheels of a group share layers."""
    large: Group = []
    shared_layers: list[Group] = []
    for group in groups:
        large += [wheel for wheel in group if wheel.size > size_limit]
        small = [wheel for wheel in group if wheel.size <= size_limit]
        shared_layers += _split_by_name(small, size_limit)
    # When a layer changes, an engine unpacks every layer above it again. So the largest wheels go lowest.
    large.sort(key=lambda wheel: -wheel.size)
    return [[wheel] for wheel in large] + shared_layers


def _split_by_name(wheels: Group, size_limit: int, bit: int = 0) -> Iterator[Group]:
    """Halve the wheels until each part is within the limit.

    One bit of the hash of a wheel's name chooses its half. So when a wheel is added, is removed or grows,
    the wheels of other layers stay where they are.
    """
    if not wheels:
        return
    if sum(wheel.size for wheel in wheels) <= size_limit:
        yield wheels
        return
    for side in (0, 1):
        half = [wheel for wheel in wheels if _hash_bit(wheel.name, bit) == side]
        yield from _split_by_name(half, size_limit, bit + 1)


def _hash_bit(name: str, bit: int) -> int:
    name_hash = int.from_bytes(hashlib.sha256(name.encode()).digest(), "big")
    return (name_hash >> bit) & 1
