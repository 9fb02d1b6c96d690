"""pip as the oracle: an image that envbuild wrote, against the one that its Dockerfile builds."""

import json
from pathlib import Path

from envbuild.model.image import Image

LISTER = Path(__file__).with_name("list_tree.py").read_text()


def tree(engine, image):
    options = ("--rm", "--network=none", "--user=0", "--entrypoint=/envbuild/bin/python")
    return json.loads(engine.docker("run", *options, image, "-BI", "-c", LISTER))


def run_configuration(engine, image):
    return Image.of("linux", "", [], engine.inspect(image)["Config"]).config


def assert_same_as_pip(project, cell):
    """In paths, bytes, modes, owners, links and configuration. Times differ, and so do bytecode's own bytes."""
    engine, by_pip = project.engine, f"{project.name}:by-pip"
    engine.build_by_hand(cell, by_pip)
    ours, theirs = tree(engine, cell["image"]), tree(engine, by_pip)
    differences = {path: (ours.get(path), theirs.get(path)) for path in sorted(ours.keys() | theirs.keys())}
    differences = [f"{path}: ours {one}, pip's {other}" for path, (one, other) in differences.items() if one != other]
    assert not differences, "\n".join(differences[:30])
    assert run_configuration(engine, cell["image"]) == run_configuration(engine, by_pip)

    # The manifest was worked out, and a capture reads every file.
    computed, captured = project("show", cell["manifest"]), project("capture", by_pip, "--python=/envbuild/bin/python")
    for key in ("python", "os", "system", "packages"):
        assert computed[key] == captured[key]
    engine.docker("rmi", by_pip, captured["image"])
    return ours, computed["package_files"], captured["package_files"]
