"""One node's files: containerd with the runtime `mt`, a kubelet, and the pods' network."""

import json

from tests.rig.cards import HostWithCards
from tests.rig.engine import free_port

PAUSE = "localhost/pause:1"


class Node(HostWithCards):
    def __init__(self, cluster_folder, name):
        self.name, self.folder = name, cluster_folder / name
        for part in ("lib", "log", "cni"):
            (self.folder / part).mkdir(parents=True)
        self._write_network(cluster_folder)
        self._write_containerd()
        self._write_kubelet(cluster_folder)

    def _write_network(self, shared):
        cni = self.folder / "cni"
        for plugin in ("loopback", "host-local"):
            (cni / plugin).symlink_to(f"/usr/lib/cni/{plugin}")
        (cni / "bridge").write_text(f"#!/bin/sh\nexec nsenter --net={shared}/pod-network /usr/lib/cni/bridge\n")
        (cni / "bridge").chmod(0o755)
        addresses = {"type": "host-local", "subnet": "10.77.0.0/16", "dataDir": str(shared / "addresses")}
        network = {"cniVersion": "0.4.0", "name": "rig", "plugins": [{"type": "bridge", "ipam": addresses}]}
        (cni / "rig.conflist").write_text(json.dumps(network))

    def _write_containerd(self):
        runtime = self.runtime_program("mt", "MTHREADS_VISIBLE_DEVICES")
        (self.folder / "containerd.toml").write_text(f"""
            version = 2
            root = "{self.folder}/containerd"
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            grpc.address = "{self.folder}/containerd.sock"

            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{PAUSE}"
            # Lowering it takes CAP_SYS_RESOURCE, which root in a sandbox may lack.
            restrict_oom_score_adj = true
            disable_hugetlb_controller = true
            cni.bin_dir = "{self.folder}/cni"
            cni.conf_dir = "{self.folder}/cni"
            containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
            containerd.runtimes.mt.runtime_type = "io.containerd.runc.v2"
            containerd.runtimes.mt.options.BinaryName = "{runtime}"
        """)

    def _write_kubelet(self, shared):
        settings = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": f"unix://{self.folder}/containerd.sock",
            "volumePluginDir": f"{self.folder}/flex",
            "resolvConf": "",
            # Reached by the API server alone.
            "address": "127.0.0.1",
            "port": free_port(),
            "healthzPort": 0,
            "tlsCertFile": f"{shared}/tls.crt",
            "tlsPrivateKeyFile": f"{shared}/tls.key",
            "authentication": {"x509": {"clientCAFile": f"{shared}/tls.crt"}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            # It shares the machine, and must neither manage it nor give up on it.
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "failSwapOn": False,
            "makeIPTablesUtilChains": False,
            "oomScoreAdj": 0,
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "1Mi"},
            "localStorageCapacityIsolation": False,
        }
        (self.folder / "kubelet.json").write_text(json.dumps(settings))
