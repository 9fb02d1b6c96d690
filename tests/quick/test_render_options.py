"""What render refuses or leaves alone before it needs an engine."""

import subprocess
import sys
from pathlib import Path

import pytest


def test_a_draft_goes_beside_a_locked_dockerfile_and_over_an_earlier_draft(project):
    project.matrix()
    dockerfile = Path(project.cell("--draft")["dockerfile"])
    assert (dockerfile.name, project.cell("--draft")["dockerfile"]) == ("Dockerfile", str(dockerfile))
    dockerfile.write_text("# Rendered from the lock\n")
    reply = project("render", "--draft")
    draft = Path(reply["cells"][0]["dockerfile"])
    assert dockerfile.read_text() == "# Rendered from the lock\n"
    assert draft.read_text().startswith("# DRAFT") and str(draft) in reply["warnings"][0]


@pytest.mark.parametrize(
    "option",
    [
        "--push=127.0.0.1:1/train",
        "--builder=far",
        "--cache-from=127.0.0.1:1/cache",
        "--cache-to=type=registry,ref=127.0.0.1:1/cache",
        "--cache-from=type=s3,name=type=local",
    ],
)
def test_offline_refuses_an_option_that_needs_the_network(project, option):
    project.matrix()
    assert f"{option.partition('=')[0]} " in project.error("render", "--offline", option, code=2)


def test_offline_allows_a_cache_in_a_folder(project):
    project.matrix()
    caches = ["--cache-from=src=cache,type=local", "--cache-to=type=inline"]
    assert project("render", "--offline", *caches, code=3)["error"]["code"] == "no-engine"


def test_loading_render_does_not_load_the_code_that_plans_and_builds_images():
    script = "import sys, envbuild.workflows.render; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "envbuild.workflows.rendering.folder" in modules
    assert not {"envbuild.images.builder", "envbuild.images.environment"} & set(modules)
