"""A team with a small image in a registry, and a vendor's stack that needs no framework."""

import yaml

from tests.rig.project import Project

STACK = {
    "run": {
        "select": "MTHREADS_VISIBLE_DEVICES",
        "shm_size": "1g",
        "reader": {
            "run": "mthreads-gmi",
            "driver": 'Driver Version": "([^"]+)',
            "devices": 'Product Name": "([^"]+)',
        },
        "runners": {"kubernetes": {"resource": "mthreads.com/gpu", "runtime_class": "mthreads"}},
    }
}
CARD_CHECK = {"name": "card", "run": 'test -z "$RIG_FAULT" && echo "cards $MTHREADS_VISIBLE_DEVICES"', "device": True}


class Team:
    """`builder` has Docker. Machines made by `machine` have only the registry and the cluster."""

    def __init__(self, folder, engine, registry, cluster):
        self._folder, self._cluster = folder, cluster
        self.builder = Project(folder / "builder", engine, "team")
        self.builder.env |= cluster.env
        self.builder.write("stack.yaml", yaml.safe_dump(STACK))
        self.registry, self.repository = registry, f"{registry.host}/ml/team"

    def matrix(self, version="1", **keys):
        self.builder.wheel("app", version, files={"app.py": f"VERSION = {version!r}\n"})
        self.builder.matrix(**{"stack": "./stack.yaml", "packages": [f"app=={version}"], "checks": [CARD_CHECK]} | keys)

    def push(self, version="1", **keys):
        self.matrix(version, **keys)
        return self.builder.cell("--no-test", "--push", self.repository)

    def machine(self, name):
        project = Project(self._folder / name)
        project.env |= self._cluster.env
        return project
