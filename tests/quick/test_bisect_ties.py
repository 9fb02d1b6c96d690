"""Which changes bisect moves together."""

from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from envbuild.bisection.packages import InstalledPackage
from envbuild.bisection.requirements import Installed, RequirementTies
from envbuild.bisection.vendor_ties import vendor_ties
from envbuild.packages.target import Target
from envbuild.stacks import load_stack

PURE = ["py3-none-any"]


def package(text, *requires, tags=PURE, **details):
    return InstalledPackage(*text.split(), list(map(Requirement, requires)), tags=tags, **details)


def end(*packages, python="3.11", glibc="2.36"):
    target = Target(f"{python}.0", "cp" + python.replace(".", ""), "x86_64", glibc, {})
    return Installed(target, {one.name: one for one in packages})


def ties(old, new):
    def change_of(name):
        return name if old.packages.get(name) != new.packages.get(name) else None

    foundation = "foundation" if old.target != new.target else None
    return {f"{tie.change} needs {tie.needs}" for tie in RequirementTies(old, new, change_of, foundation).find()}


@pytest.mark.parametrize(
    ("old_needs", "new_needs", "expected"),
    [
        ("b", "b", set()),
        ("b", "b>=2", {"a needs b"}),
        ("b<2", "b", {"b needs a"}),
        ("b==1", "B==2", {"a needs b", "b needs a"}),
        ("b; sys_platform == 'win32'", "b>=2; sys_platform == 'win32'", set()),
        # As after `deps: false`: BAD does not meet it either.
        ("b", "b>=3", set()),
    ],
)
def test_a_version_that_the_other_end_does_not_meet(old_needs, new_needs, expected):
    old, new = end(package("a 1", old_needs), package("b 1")), end(package("a 2", new_needs), package("b 2"))
    assert ties(old, new) == expected


def test_a_dependency_comes_before_its_package_and_goes_after_it():
    old, new = end(package("a 1", "gone"), package("gone 1")), end(package("a 2", "come"), package("come 1"))
    assert ties(old, new) == {"a needs come", "gone needs a"}


def test_an_extra_counts_if_a_package_asks_for_it_or_both_ends_have_it():
    lib = package("lib 1", "c; extra == 'fast'", extras=["fast"])
    old, new = end(package("a 1", "lib"), lib), end(package("a 2", "lib[fast]"), lib, package("c 1"))
    assert ties(old, new) == {"a needs c"}

    first, second = (package(f"a {one}", f"b>={one}; extra == 'x'", extras=["x"]) for one in "12")
    assert ties(end(first, package("b 1")), end(second, package("b 2"))) == {"a needs b"}
    assert ties(end(first), end(second, package("b 2"))) == set()


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({}, {}, set()),
        ({}, {"requires_python": ">=3.11"}, {"a needs foundation"}),
        ({"tags": ["cp38-abi3-manylinux2014_x86_64"]}, {"tags": ["cp38-abi3-manylinux2014_x86_64"]}, set()),
        ({}, {"tags": ["cp38-abi3-manylinux_2_34_x86_64"]}, {"a needs foundation"}),
        (
            {"tags": ["cp310-cp310-linux_x86_64"]},
            {"tags": ["cp311-cp311-linux_x86_64"]},
            {"a needs foundation", "foundation needs a"},
        ),
    ],
)
def test_a_wheel_stays_with_a_python_and_a_glibc_that_it_runs_on(old, new, expected):
    assert ties(end(package("a 1", **old), python="3.10", glibc="2.31"), end(package("a 2", **new))) == expected


def test_what_only_one_python_needs_moves_with_that_python():
    same = package("a 1", "tomli; python_version < '3.11'")
    assert ties(end(same, package("tomli 2"), python="3.10"), end(same)) == {
        "tomli needs foundation",
        "foundation needs tomli",
    }
    old, new = end(package("a 1"), python="3.10"), end(package("a 2", "tomli; python_version < '3.11'"))
    assert ties(old, new) == {"a needs foundation"}


def cell(stack, **axes):
    checks = [SimpleNamespace(framework=load_stack(stack).frameworks[0])]
    return SimpleNamespace(checks=checks, annotations=SimpleNamespace(stack=stack, axes=axes))


def test_the_plugin_moves_with_torch_and_not_onto_an_sdk_that_the_stack_rejects():
    good = cell("musa", sdk="4.2", torch="2.5.0", torch_musa="2.5.0")
    bad = cell("musa", sdk="5.2", torch="2.11", torch_musa="2.11.0.post1")
    change_of = {"torch": "torch", "torch-musa": "plugin"}.get
    pair = {("torch", "plugin"), ("plugin", "torch")}
    assert set(vendor_ties(good, bad, change_of, None)) == pair
    assert set(vendor_ties(good, bad, change_of, "foundation")) >= pair | {("plugin", "foundation")}
    assert set(vendor_ties(bad, bad, change_of, "foundation")) == pair


def test_a_version_that_does_not_follow_pep_440_meets_only_a_requirement_for_any_version():
    # Ubuntu's own packages have such versions.
    legacy = package("b 1.1build1")
    same = package("c 1", "b>=1; extra == 'x'")
    assert ties(end(same, legacy), end(same, legacy)) == set()
    assert ties(end(package("a 1", "b"), legacy), end(package("a 2", "b"), package("b 2"))) == set()
    assert ties(end(package("a 1", "b"), legacy), end(package("a 2", "b>=1"), package("b 2"))) == {"a needs b"}
