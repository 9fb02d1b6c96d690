"""A cluster of our own, on loopback. envbuild reaches it as a user who has only the shipped roles."""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import requests

from tests.rig.engine import CACHE, free_port, wait_until
from tests.rig.folders import new_private_folder
from tests.rig.kubernetes.node import PAUSE, Node
from tests.rig.project import ROOT

PROGRAMS = CACHE / "kubernetes/bin"
CARD = "mthreads.com/gpu"
_GROUPS = {"admin": "system:masters", "tester": "testers", "stranger": "strangers"}


class PrivateCluster:
    def __init__(self, engine):
        self.folder = new_private_folder()
        self.nodes = {name: Node(self.folder, name) for name in ("n1", "n2")}
        self.port, self.tokens = free_port(), {user: secrets.token_hex(16) for user in _GROUPS}
        self.server = f"https://127.0.0.1:{self.port}"
        engine.docker("save", "-o", self.folder / "pause.tar", engine.derive(PAUSE, 'CMD ["sleep", "infinity"]'))
        self._write_settings()
        self._http = requests.Session()
        self._http.trust_env, self._http.verify = False, str(self.folder / "tls.crt")
        self._http.headers["Authorization"] = f"Bearer {self.tokens['admin']}"

    def _write_settings(self):
        names = ",".join(["IP:127.0.0.1", *(f"DNS:{name}" for name in self.nodes)])
        command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt -subj /CN=rig -addext"
        subprocess.run([*command.split(), f"subjectAltName={names}"], cwd=self.folder, check=True, capture_output=True)
        rules = [{"level": "Metadata", "users": ["tester"], "omitStages": ["RequestReceived"]}]
        settings = {"api_port": self.port, "peer_port": free_port(), "etcd": f"http://127.0.0.1:{free_port()}"}
        settings |= {"nodes": " ".join(self.nodes), "python": sys.executable}
        files = {
            "settings": "".join(f"{name}='{value}'\n" for name, value in settings.items()),
            "hosts": f"127.0.0.1 localhost {' '.join(self.nodes)}\n",
            "tokens.csv": "".join(f"{token},{user},{user},{_GROUPS[user]}\n" for user, token in self.tokens.items()),
            "audit.json": json.dumps({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}),
            "pod-network": "",
        }
        for name, text in files.items():
            (self.folder / name).write_text(text)
        for user, token in self.tokens.items():
            self.write_kubeconfig(self.folder / f"{user}.conf", {"token": token})

    def write_kubeconfig(self, path, login, context="rig", namespace="checks", server=None):
        cluster = {"server": server or self.server, "certificate-authority": str(self.folder / "tls.crt")}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": context,
            "clusters": [{"name": "rig", "cluster": cluster}],
            "users": [{"name": "user", "user": login}],
            "contexts": [{"name": context, "context": {"cluster": "rig", "user": "user", "namespace": namespace}}],
        }
        path.write_text(json.dumps(config))
        return str(path)

    def __enter__(self):
        command = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
        env = {"PATH": f"{PROGRAMS}:{os.environ['PATH']}:/usr/sbin", "HOME": str(self.folder)}
        with (self.folder / "log").open("w") as log:
            script = Path(__file__).with_name("start.sh")
            self._process = subprocess.Popen(
                [*command, script], cwd=self.folder, env=env, stdout=log, stderr=log, start_new_session=True
            )
        try:
            wait_until(self._has_its_nodes, "the cluster", 150)
            self.apply({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", **named("mthreads"), "handler": "mt"})
            self.add_namespace("checks")
            for role in ("envbuild-nodes", "envbuild-rollout"):
                self.kubectl("create", "clusterrolebinding", role, f"--clusterrole={role}", "--user=tester")
        except BaseException:
            self.__exit__()
            raise
        return self

    def _has_its_nodes(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()
        with contextlib.suppress(requests.RequestException, KeyError):
            ready = [node for node in self.list("api/v1/nodes") if not node["spec"].get("taints")]
            return sum(node["status"]["allocatable"].get(CARD) == "2" for node in ready) == len(self.nodes)
        return False

    def __exit__(self, *_):
        groups = [path.name for node in self.nodes.values() for path in node.folder.glob("containerd/*/*/*")]
        self._process.kill()
        self._process.wait()
        wait_until(self._is_removed, "the cluster to end")
        # Pods that were still running leave their control groups behind, empty.
        for name in groups:
            for group in Path("/sys/fs/cgroup").glob(f"*/k8s.io/{name}"):
                with contextlib.suppress(OSError):
                    group.rmdir()

    def _is_removed(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        return not self.folder.exists()

    def kubectl(self, *arguments, stdin=None):
        command = [PROGRAMS / "kubectl", f"--kubeconfig={self.folder}/admin.conf", f"--cache-dir={self.folder}/cache"]
        done = subprocess.run([*command, *arguments], input=stdin, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def apply(self, *objects, namespace="checks"):
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.kubectl("apply", "--validate=false", "--namespace", namespace, "-f", "-", stdin=listed)

    def request(self, method, path, body=None):
        """As the admin. It costs a tenth of what kubectl does."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        response = self._http.request(method, f"{self.server}/{path}", json=body, headers={"Content-Type": kind})
        response.raise_for_status()
        return response.json()

    def list(self, path):
        return self.request("GET", path)["items"]

    def add_namespace(self, name):
        self.request("POST", "api/v1/namespaces", named(name))
        roles = ROOT / "deploy/kubernetes-roles.yaml"
        self.kubectl("apply", "--validate=false", "--namespace", name, "-f", roles)
        self.kubectl("create", "rolebinding", "-n", name, "tester", "--role=envbuild-checks", "--user=tester")
        wait_until(lambda: self.list(f"api/v1/namespaces/{name}/serviceaccounts"), "the namespace")

    def requests_of_tester(self):
        """Verb and resource, such as `list pods`."""
        events = map(json.loads, (self.folder / "audit.log").read_text().splitlines())
        return [f"{event['verb']} {event.get('objectRef', {}).get('resource')}" for event in events]


def named(name, **metadata):
    return {"metadata": {"name": name, **metadata}}
