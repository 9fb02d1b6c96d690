"""How wheels are grouped into layers."""

import random

import pytest

from envbuild.errors import Refused
from envbuild.images.layer_plan import HEAVY_BYTES, install_groups, plan_layers
from envbuild.model.lock import LockedWheel


def wheel(name, size, needs=()):
    return LockedWheel(name=name, version="1", file="f", size=size, sha256="0" * 64, source="default", needs=needs)


def names(plan):
    return [tuple(one.name for one in layer) for layer in plan]


def many(count):
    """With sizes spread as real wheels' are: most are small, and a few very large."""
    chance = random.Random(count)
    return [wheel(f"p{number}", int(chance.lognormvariate(11.5, 2)) + 1) for number in range(count)]


@pytest.mark.parametrize("depth", [1, 60, 110, 123])
@pytest.mark.parametrize("count", [0, 3, 150, 1500])
def test_every_wheel_is_in_one_layer_and_the_image_can_be_loaded(depth, count):
    plan = plan_layers(many(count), depth)
    assert sorted(name for layer in names(plan) for name in layer) == sorted(one.name for one in many(count))
    assert depth + len(plan) <= (100 if depth < 90 else 125)


def test_a_base_that_leaves_no_room_is_refused():
    with pytest.raises(Refused, match="126 layers"):
        plan_layers(many(3), 125)


def test_the_largest_wheel_is_lowest_then_what_it_needs_then_the_rest():
    wheels = [wheel("app", 1), wheel("helper", 1), wheel("numpy", 18 << 20), wheel("torch", 190 << 20, ["helper"])]
    assert names(plan_layers(wheels, 1)) == [("torch",), ("numpy",), ("helper",), ("app",)]


def test_heavy_wheels_are_installed_with_all_that_they_need_and_before_the_rest():
    wheels = [
        wheel("torch", HEAVY_BYTES, ["sympy", "only-in-the-base"]),
        wheel("app", HEAVY_BYTES - 1, ["torch"]),
        wheel("sympy", 1, ["mpmath"]),
        wheel("mpmath", 1, ["sympy"]),
    ]
    assert names(install_groups(wheels)) == [("mpmath", "sympy", "torch"), ("app",)]


def test_the_order_of_the_lock_changes_no_layer():
    wheels = many(150)
    assert names(plan_layers(wheels[::-1], 1)) == names(plan_layers(wheels, 1))


def test_a_small_wheel_that_goes_changes_one_layer_of_the_others_at_most():
    wheels = many(150)
    before = set(names(plan_layers(wheels, 1)))
    assert len(before) > 20
    for gone in wheels:
        after = set(names(plan_layers([one for one in wheels if one is not gone], 1)))
        assert len(after - before) <= 1
