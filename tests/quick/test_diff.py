"""What `diff` says, and in which order."""

import json

import pytest

from envbuild.model.manifest import Annotations, CheckDefinition, Inventory, Manifest
from envbuild.model.proving import Framework, RunOptions

MUSA = Framework(probe="torch", device="musa", imports=["torch_musa"])


@pytest.fixture
def diff(project):
    def write(cell, layer="a", size=10**9, minimum_driver=None, labels=None, **inventory):
        labels = {"org.opencontainers.image.version": cell} | (labels or {})
        manifest = Manifest(
            name="train",
            cell=cell,
            platform="linux/amd64",
            layers=[layer * 64],
            config={"Labels": labels},
            inventory=Inventory(**inventory),
            run=RunOptions(),
            checks=[CheckDefinition(name="import", timeout=1, framework=MUSA)],
            annotations=Annotations(created="", envbuild="", size=size, minimum_driver=minimum_driver),
        )
        return project.write(f"{cell}.json", json.dumps(manifest.stored()))

    def diff(old, new):
        files = write("old", **old), write("new", **new)
        lines = [" ".join(line.split()) for line in project.text("diff", *files).splitlines()]
        return lines, [(change["kind"], change["name"]) for change in project("diff", *files)["changes"]]

    return diff


def test_sdk_framework_and_driver_come_first(diff):
    old = {"sdk": "4.3", "packages": {"absl-py": "1", "gone": "1", "torch": "2.7", "torch-musa": "2.7"}}
    new = {"sdk": "5.2", "packages": {"absl-py": "2", "torch": "2.11", "torch-musa": "2.11"}, "minimum_driver": "3.3"}
    lines, changes = diff(old | {"system": {"curl": "7"}}, new | {"layer": "b", "size": 12 * 10**8})
    assert lines[2:] == [
        "PLATFORM OLD NEW",
        "SDK 4.3 5.2",
        "torch 2.7 2.11",
        "torch-musa 2.7 2.11",
        "driver: at least - 3.3",
        "",
        "PYTHON PACKAGE OLD NEW",
        "absl-py 1 2",
        "gone 1 -",
        "",
        "OS PACKAGE OLD NEW",
        "curl 7 -",
        "",
        "The image goes from 1.0 GB to 1.2 GB.",
    ]
    assert changes[:2] == [("sdk", "version"), ("package", "torch")]
    assert changes[-2:] == [("size", "bytes"), ("layers", "files")]


def test_files_that_no_package_explains_are_named_in_words(diff):
    lines, _ = diff({}, {"layer": "b"})
    assert lines[-1].startswith("The packages are the same, but other files differ")


def test_a_label_that_only_repeats_the_cells_name_is_no_difference(diff):
    lines, changes = diff({}, {})
    assert (lines, changes) == (["No difference."], [])
    assert diff({}, {"labels": {"team": "ml"}})[1] == [("config", "Labels")]
