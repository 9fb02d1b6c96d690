"""Groups wheels into layers, so that a small change moves only a small layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from envbuild.model.lock import LockedWheel

HEAVY_BYTES = 4 << 20
# From here on, unpacking a wheel again on each base is quicker than for the engine to hash and copy its files.
HUGE_BYTES = 64 << 20
# Docker allows about 125 layers, and vendors' bases use up to 60.
MOST_HEAVY_LAYERS = 24


@dataclass(frozen=True)
class WheelLayer:
    stage: str
    wheels: list[LockedWheel]
    heavy: bool
    # The files are unpacked into the image itself. The stage makes only their bytecode, for a second layer.
    in_place: bool = False


def _own_layer(wheel: LockedWheel) -> WheelLayer:
    in_place = wheel.size >= HUGE_BYTES
    return WheelLayer(f"{'bytecode' if in_place else 'wheel'}-{wheel.name}", [wheel], True, in_place)


def plan_layers(wheels: Sequence[LockedWheel]) -> list[WheelLayer]:
    """A layer per heavy wheel, one for what those need, and one for the rest, which changes most."""
    by_size = sorted(wheels, key=lambda wheel: (-wheel.size, wheel.name))
    heavy = [wheel for wheel in by_size if wheel.size >= HEAVY_BYTES]
    needs = {wheel.name: wheel.needs for wheel in wheels}
    steady = {wheel.name for wheel in heavy}
    unvisited = list(steady)
    while unvisited:
        new = set(needs.get(unvisited.pop(), ())) - steady
        steady |= new
        unvisited += new
    counts = accumulate(2 if _own_layer(wheel).in_place else 1 for wheel in heavy)
    alone = [wheel for wheel, count in zip(heavy, counts, strict=True) if count <= MOST_HEAVY_LAYERS]
    shared = sorted((wheel for wheel in wheels if wheel not in alone), key=lambda wheel: wheel.name)
    layers = [
        *map(_own_layer, alone),
        WheelLayer("support", [wheel for wheel in shared if wheel.name in steady], False),
        WheelLayer("packages", [wheel for wheel in shared if wheel.name not in steady], False),
    ]
    return [layer for layer in layers if layer.wheels]
