"""How the resolver treats the stack's own packages, and when it builds a project again."""

import pytest

from envbuild.errors import Refused
from envbuild.home.store import Store
from envbuild.packages.source_build import BuildOutput
from tests.rig import packages
from tests.rig.resolving import pins, resolve

pytestmark = pytest.mark.usefixtures("environment")

SOURCES = {"default": "./wheels", "vendor": "./wheels"}


class RecordingBuilder:
    """Stands in for the container. Every build gives the same wheel, and `tools` lists what each was given."""

    def __init__(self, project, wheel):
        self._store = Store(project.home / "store")
        self._wheel = wheel
        self.tools = []

    def build(self, name, inputs):
        self.tools.append(sorted(inputs.tools))
        return BuildOutput(files={self._wheel.name: self._store.add_file(self._wheel)})


@pytest.fixture
def builder(project, tmp_path):
    """The matrix's source has `kernel` only as a source archive, whose build needs torch."""
    files = {"kernel-1/pyproject.toml": '[build-system]\nrequires = ["torch"]\n'}
    project.wheel("torch", "1")
    packages.tar(project.wheels / "kernel-1.tar.gz", files)
    return RecordingBuilder(project, packages.wheel(tmp_path / "built", "kernel", "1"))


def test_the_stack_chooses_among_the_builds_of_its_own_packages_only(project):
    for version in ("1+cpu", "1+other", "2+cu128"):
        project.wheel("torch", version)
        project.wheel("app", version)
    project.matrix(sources=SOURCES, packages=["torch", "app"])
    assert pins(resolve(project)) == {"torch": "1+cpu", "app": "2+cu128"}


def test_the_bases_torch_is_replaced_only_when_the_matrix_asks(project):
    project.wheel("torch", "2")
    project.wheel("app", "1", ["torch>=2"])
    project.matrix(sources=SOURCES, packages=["app"])
    with pytest.raises(Refused, match="the base's torch is replaced only if") as caught:
        resolve(project, base={"torch": "1"})
    assert caught.value.code == "conflict"

    project.matrix(sources=SOURCES, packages=["app", {"require": "torch", "from": "vendor"}])
    assert pins(resolve(project, base={"torch": "1"})) == {"app": "1", "torch": "2"}


def test_a_built_wheel_is_kept_until_its_settings_change(project, builder):
    project.matrix(sources=SOURCES, packages=["kernel"])
    first = resolve(project, builder=builder)
    assert resolve(project, builder=builder, previous=first.wheels).wheels == first.wheels
    assert len(builder.tools) == 1

    project.matrix(sources=SOURCES, packages=[{"require": "kernel", "build_env": {"ARCH": "mp31"}}])
    resolve(project, builder=builder, previous=first.wheels)
    assert len(builder.tools) == 2


def test_an_extension_is_built_again_against_the_torch_that_the_cell_ends_up_with(project, builder):
    project.wheel("torch", "2")
    project.wheel("app", "1", ["torch<2"])
    project.matrix(sources=SOURCES, packages=["kernel", "app"])
    wheels = {wheel.name: wheel for wheel in resolve(project, builder=builder).wheels}
    assert builder.tools == [["torch-2-py3-none-any.whl"], ["torch-1-py3-none-any.whl"]]
    assert wheels["kernel"].built_from.requires == {"torch": wheels["torch"].version}
