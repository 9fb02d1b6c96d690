import contextlib
import warnings

import pytest

from tests.rig.engine import wait_until
from tests.rig.kubernetes.cluster import PROGRAMS, PrivateCluster
from tests.rig.kubernetes.team import Team
from tests.rig.servers import Registry
from tests.rig.vendors import plug_in_musa

OURS = "?labelSelector=app.kubernetes.io/managed-by=envbuild"


class KubernetesSite(PrivateCluster):
    address = "kubernetes://"

    @property
    def env(self):
        return {"KUBECONFIG": str(self.folder / "tester.conf")}

    def plug_in(self, *arguments, **card):
        for node in self.nodes.values():
            node.plug_in(*arguments, **card)

    def unplug(self):
        for node in self.nodes.values():
            node.unplug()

    def leftovers(self):
        kinds = ("apis/batch/v1/jobs", "api/v1/pods", "api/v1/configmaps")
        return [item["metadata"]["name"] for kind in kinds for item in self.list(kind + OURS)]

    def running(self):
        return sum(pod["status"]["phase"] == "Running" for pod in self.list(f"api/v1/pods{OURS}"))


@pytest.fixture(scope="module")
def kubernetes_site(_engine):
    """Not kept for the whole run: an idle cluster takes a tenth of a core."""
    if not PROGRAMS.is_dir():
        pytest.skip("Kubernetes comes from conda-forge: put micromamba on PATH, and run scripts/test")
    with contextlib.ExitStack() as stack:
        try:
            site = stack.enter_context(KubernetesSite(_engine))
        except AssertionError as failure:
            # Its ports are chosen before its servers start, and another worker may take one meanwhile.
            warnings.warn(f"The cluster did not start, and is started again: {failure}", stacklevel=1)
            site = stack.enter_context(KubernetesSite(_engine))
        yield site


@pytest.fixture
def cluster(kubernetes_site):
    """With a sound card in each node."""
    plug_in_musa(kubernetes_site)
    yield kubernetes_site
    kubernetes_site.unplug()
    wait_until(lambda: not kubernetes_site.leftovers(), "envbuild's Jobs to go", 10)


@pytest.fixture(scope="module")
def team(_engine, kubernetes_site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    with Registry(folder / "registry") as registry:
        yield Team(folder, _engine, registry, kubernetes_site)


@pytest.fixture
def machine(team, request):
    return team.machine(request.node.name)
