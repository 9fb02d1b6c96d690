"""Groups wheels into layers, so that a small change moves only a small layer."""

import hashlib
from collections.abc import Iterator, Sequence

from envbuild.errors import Refused
from envbuild.model.image import MOST_LAYERS
from envbuild.model.lock import LockedWheel

HEAVY_BYTES = 4 << 20
# What the wheels of one layer may weigh together, compressed, while there is room for that many layers.
_LAYER_BYTES = 1 << 20
_MOST_WHEEL_LAYERS = 80
# People build on these images, so the last layers are used only when a deep base leaves nothing else.
_SPARE_LAYERS = 25
_FEWEST_WHEEL_LAYERS = 8

Group = list[LockedWheel]


def install_groups(wheels: Sequence[LockedWheel]) -> list[Group]:
    """The heavy wheels with all that they need, which seldom change; then the rest. Each is in order of name."""
    needs = {wheel.name: wheel.needs for wheel in wheels}
    steady = {wheel.name for wheel in wheels if wheel.size >= HEAVY_BYTES}
    unvisited = list(steady)
    while unvisited:
        new = set(needs.get(unvisited.pop(), ())) - steady
        steady |= new
        unvisited += new

    by_name = sorted(wheels, key=lambda wheel: wheel.name)
    first = [wheel for wheel in by_name if wheel.name in steady]
    rest = [wheel for wheel in by_name if wheel.name not in steady]
    return [group for group in (first, rest) if group]


def plan_layers(wheels: Sequence[LockedWheel], other_layers: int) -> list[Group]:
    """The lowest first. `other_layers` counts the foundation's, and those that follow the wheels."""
    groups = install_groups(wheels)
    room = MOST_LAYERS - other_layers
    if room < len(groups):
        message = f"The image would have {other_layers + len(groups)} layers, and Docker loads at most {MOST_LAYERS}."
        raise Refused("too-many-layers", message, "Use a base with fewer layers, or join the steps of `post_install`.")
    most = min(room, _MOST_WHEEL_LAYERS, max(room - _SPARE_LAYERS, _FEWEST_WHEEL_LAYERS))

    limit = _LAYER_BYTES
    while len(layers := _layers(groups, limit)) > most:
        # In small steps, so that when one more wheel tips the count, few layers change.
        limit += limit // 8
    return layers


def _layers(groups: Sequence[Group], limit: int) -> list[Group]:
    """An engine unpacks again every layer above one that has changed, so the largest go lowest."""
    alone = sorted((wheel for group in groups for wheel in group if wheel.size > limit), key=lambda one: -one.size)
    layers = [[wheel] for wheel in alone]
    for group in groups:
        layers += _split([wheel for wheel in group if wheel.size <= limit], limit)
    return layers


def _split(wheels: Group, limit: int, bit: int = 0) -> Iterator[Group]:
    """By the hashes of their names, so that a wheel which comes, goes or grows moves no other layer's wheels."""
    if sum(wheel.size for wheel in wheels) <= limit:
        if wheels:
            yield wheels
        return
    for side in (0, 1):
        yield from _split([wheel for wheel in wheels if _name_bit(wheel.name, bit) == side], limit, bit + 1)


def _name_bit(name: str, bit: int) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest(), "big") >> bit & 1
