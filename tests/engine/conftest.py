import hashlib
import os
import shutil
from pathlib import Path

import pytest

from tests.rig import slim_wheels, vendors
from tests.rig.engine import BASE, CACHE, SMALL, PrivateEngine
from tests.rig.folders import new_folder
from tests.rig.fronts import FRONTS
from tests.rig.project import Project
from tests.rig.pushed import PushedEnvironment
from tests.rig.servers import Registry, certificate
from tests.rig.shared_store import SharedStore
from tests.rig.signing import cosign_in

# The tests of a group run on one worker, and share what its engine has unpacked. Each other file is a group by itself.
_PUBLIC_TORCH = ("test_accept", "test_other_stacks", "test_precision")
_GROUP_OF_FILE = {
    "test_apptainer": "sif",
    "test_slurm": "sif",
    "test_draft": "rpm-base",
    "test_package_managers": "rpm-base",
    "test_sources": "rpm-base",
}
# The longest groups start first, so that no worker is left alone with one at the end.
_LONGEST_FIRST = (
    "vendor-torch",
    "public-torch",
    "test_registry_channels",
    "rpm-base",
    "test_kubernetes",
    "test_registry_release",
    "test_source_builds",
    "sif",
    "test_same_as_pip",
    "test_bisect",
    "test_signing",
    "test_layers",
    "test_lock",
    "test_released",
    "test_release",
    "test_rollout",
    "test_faults",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The quick tests get no group. They are handed out last, one by one, so that the workers end together."""
    ranks = {}
    for item in items:
        if not item.path.is_relative_to(Path(__file__).parent):
            ranks[item] = len(_LONGEST_FIRST) + 1
            continue
        group = _group_of(item)
        ranks[item] = _LONGEST_FIRST.index(group) if group in _LONGEST_FIRST else len(_LONGEST_FIRST)
        item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=ranks.get)


def _group_of(item):
    if marker := item.get_closest_marker("xdist_group"):
        return marker.args[0]
    file = item.path.stem
    if "real" in item.fixturenames:
        return "public-torch" if file in _PUBLIC_TORCH else "vendor-torch"
    return _GROUP_OF_FILE.get(file, file)


@pytest.fixture(scope="session", autouse=True)
def _set_up():
    if not os.environ.get("CI") and not (os.geteuid() == 0 and (CACHE / "wheels").is_dir()):
        pytest.skip("these tests start engines and registries: run scripts/test as root")


@pytest.fixture(scope="session")
def _engine():
    with PrivateEngine() as engine:
        yield engine.with_base()


@pytest.fixture(scope="session")
def _engine26(_engine):
    with PrivateEngine(containerd_store=True, runtimes={}) as engine:
        yield engine


@pytest.fixture
def engine(_engine):
    yield _engine
    _engine.unplug()
    assert _engine.containers() == [], "a container outlived its command"


@pytest.fixture
def engine26(_engine26):
    """Docker 26 with the containerd store and no vendor runtime. It starts each test with no image."""
    yield _engine26
    assert _engine26.containers() == [], "a container outlived its command"
    _engine26.docker("system", "prune", "-af")


@pytest.fixture(scope="session")
def _one_authority(tmp_path_factory):
    """Reading the system's certificate authorities takes a third of a short command on a registry."""
    return str(certificate(tmp_path_factory.mktemp("authority"))[0])


@pytest.fixture
def new_project(tmp_path, request, _one_authority):
    """Makes projects that share an image name which no other test uses, each with a home of its own."""
    name = "t" + hashlib.sha256(request.node.nodeid.encode()).hexdigest()[:8]

    def new_project(engine, folder="project"):
        project = Project(tmp_path / folder, engine, name)
        project.env["REQUESTS_CA_BUNDLE"] = _one_authority
        return project

    yield new_project
    shutil.rmtree(tmp_path, ignore_errors=True)


@pytest.fixture(scope="session")
def _memos_of_bases(_engine, tmp_path_factory):
    first = Project(tmp_path_factory.mktemp("first"), _engine, "first")
    first.matrix(axes={"on": ["base", "small"]}, base="rig/{{ on }}:1")
    first("render", "--no-test")
    return first.home / "store/memos"


@pytest.fixture
def project(new_project, engine, _memos_of_bases):
    """Its home has no file and no record, but remembers what the probes said of BASE and SMALL: three containers each.

    A home from `new_project` remembers nothing.
    """
    project = new_project(engine)
    shutil.copytree(_memos_of_bases, project.home / "store/memos")
    return project


@pytest.fixture
def user(site, tmp_path):
    """A machine with no Docker, which reaches the `site` of the test's own file."""
    project = Project(tmp_path / "user")
    project.env |= site.env
    return project


@pytest.fixture
def registry(tmp_path):
    with Registry(tmp_path / "registry") as running:
        yield running


@pytest.fixture(scope="session")
def real(_engine):
    """Real torch, on one base with every stand-in SDK, so that it is unpacked as seldom as can be."""
    folder = new_folder(on_disk=True)
    public, vendor = slim_wheels.public_wheels(folder / "public"), folder / "vendor"
    vendor.mkdir()
    slim_wheels.vendors_torch(vendor, vendors.TORCH_MUSA)
    vendors.plugin_wheel(vendor, "torch_musa", vendors.TORCH_MUSA)
    sdks = vendors.musa_sdk("5.2.0") | vendors.cann_sdk() | {"/opt/acme/VERSION": "Acme SDK 7.1\n"}
    # Python's garbage collector would take a fifth of the time of each import of torch.
    seldom_gc = {"/etc/python3.11/sitecustomize.py": "import gc\ngc.set_threshold(100_000)\n"}
    base = _engine.derive("rig/sdks:1", base=BASE, files=sdks | seldom_gc)
    store = SharedStore(folder)
    yield {"base": base, "public": str(public), "vendor": str(vendor), "folder": folder, "store": store}
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def torch_project(new_project, engine, real):
    """For building with real torch: its store has the layers that other tests have made."""
    return real["store"].join(new_project(engine))


@pytest.fixture(scope="session")
def pushed(_engine, real):
    """The MUSA environment with real torch, built once and pushed to a registry that stays up."""
    with Registry(real["folder"] / "registry") as running:
        builder = real["store"].join(Project(real["folder"] / "pushed", _engine, "pushed"))
        yield PushedEnvironment(builder, real, running)


@pytest.fixture(params=["to-containerd", "from-containerd"])
def machines(request, new_project, engine, engine26):
    """Two engines with different image stores, each with a home of its own. The first builds."""
    first, second = (engine, engine26) if request.param == "to-containerd" else (engine26.with_base(SMALL), engine)
    return new_project(first, "builder"), new_project(second, "other")


@pytest.fixture(params=FRONTS)
def front(request, registry):
    """The registry as it is, and behind the stand-ins for Harbor and for Quay."""
    with FRONTS[request.param](registry) as running:
        yield running


@pytest.fixture(scope="session")
def cosign(tmp_path_factory):
    with cosign_in(tmp_path_factory.mktemp("cosign")) as installed:
        yield installed
