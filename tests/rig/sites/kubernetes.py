import pytest

from tests.rig.kubernetes.cluster import PROGRAMS, PrivateCluster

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


@pytest.fixture(scope="session")
def kubernetes_site(_engine):
    if not PROGRAMS.is_dir():
        pytest.skip("Kubernetes comes from conda-forge: put micromamba on PATH, and run scripts/test")
    with KubernetesSite(_engine) as site:
        yield site
