"""The bake file that the matrices of one output folder share."""

import json

import pytest

from envbuild.images.bake import update_bake_file
from envbuild.progress import Progress


@pytest.mark.parametrize(
    "damaged",
    ["", "{}", "[]", "null", '{"target": []}', '{"target": {"a": null}}', '{"target": {"a": {"dockerfile": 1}}}'],
)
def test_a_damaged_bake_file_is_written_again(tmp_path, damaged):
    path = tmp_path / "docker-bake.json"
    path.write_text(damaged)
    folder = tmp_path / "train"
    update_bake_file(folder, "train", {"new": (folder / "new/Dockerfile", "linux/amd64")}, [], Progress())
    assert list(json.loads(path.read_text())["target"]) == ["new"]
