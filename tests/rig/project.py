"""A user's folder and home, and the envbuild command run in them."""

import contextlib
import json
import os
import sqlite3
import subprocess
import sys
from pathlib import Path

import yaml

from tests.rig import packages
from tests.rig.engine import SMALL

ROOT = Path(__file__).parents[2]


def users_variables(env):
    """Without what would steer pip or envbuild from outside the test."""
    return {name: value for name, value in env.items() if not name.startswith(("PIP_", "ENVBUILD_", "PYTHONDONTWRITE"))}


class Project:
    # The tests set this to their `Forks`. Benchmarks do not, since a command's start is part of its time.
    forks = None

    def __init__(self, folder, engine=None, name="train"):
        self.folder, self.engine, self.name = Path(folder), engine, name
        self.folder.mkdir(parents=True, exist_ok=True)
        self.home, self.wheels = self.folder / "home", self.folder / "wheels"
        self.wheels.mkdir(exist_ok=True)
        # With no engine of the test's own, the machine's must be out of reach.
        env = engine.env if engine else os.environ | {"DOCKER_HOST": f"unix://{self.folder}/no.sock"}
        self.env = users_variables(env)
        self.env |= {"ENVBUILD_HOME": str(self.home), "PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1"}
        self.channel = f"{name}:prod"
        # A command that starts envbuild, for example as another user.
        self.launcher = []

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    def matrix(self, **keys):
        """A key given as None is left out."""
        keys = {"name": self.name, "stack": "cpu", "base": SMALL, "sources": {"default": "./wheels"}} | keys
        return self.write(
            "envbuild.yaml", yaml.safe_dump({key: value for key, value in keys.items() if value is not None})
        )

    def wheel(self, *arguments, **details):
        return packages.wheel(self.wheels, *arguments, **details)

    def start(self, *arguments, **options):
        """A launcher, an option for Popen or another PYTHON variable gets a new Python, and the rest a fork."""
        arguments = list(map(str, arguments))
        if self.forks and self.forks.can_start(self.env) and not (self.launcher or options):
            return self.forks.start(arguments, self.folder, self.env)
        command = [*self.launcher, sys.executable, "-m", "envbuild", *arguments]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=self.folder, env=self.env, text=True, **pipes | options)

    def text(self, *arguments, code=0):
        """Runs a command, and insists on its exit code (None for any) and on no traceback."""
        process = self.start(*arguments)
        self.stdout, self.stderr = process.communicate(timeout=1500)
        self.code = process.returncode
        assert code in (None, self.code), f"exit {self.code}\n{self.stdout[-3000:]}\n{self.stderr}"
        assert "Traceback" not in self.stderr and "error: Unexpected" not in self.stderr, self.stderr
        return self.stdout

    def __call__(self, *arguments, code=0):
        reply = json.loads(self.text(*arguments, "--json", code=code))
        assert (reply["format"], reply["ok"], reply["error"] is None) == (1, self.code == 0, self.code == 0)
        assert self.code == 0 or reply["error"]["code"] != "internal", reply["error"]
        return reply

    def cell(self, *arguments, code=0):
        """Renders a matrix of one cell."""
        (cell,) = self("render", *arguments, code=code)["cells"]
        return cell

    def error(self, *arguments, code=1):
        error = self(*arguments, code=code)["error"]
        return f"{error['message']}\n{error['hint']}"

    def lock(self, cell="default"):
        return json.loads((self.folder / "envbuild.lock").read_text())["cells"][cell]

    def pins(self, cell="default"):
        return {wheel["name"]: wheel["version"] for wheel in self.lock(cell).get("wheels", [])}

    def stored_layer(self, layer):
        with contextlib.closing(sqlite3.connect(self.home / "state.db")) as database:
            ((sha256,),) = database.execute("SELECT sha256 FROM parts WHERE part = ?", [layer])
        return self.home / "store/sha256" / sha256

    def generations(self, *versions):
        """One proven environment per version of a toy package, as manifest ids."""
        for version in versions:
            self.wheel("app", version, files={"app.py": f"VERSION = {version!r}  # {self.name}\n"})
        self.matrix(axes={"app": list(versions)}, packages=["app=={{ app }}"])
        return [cell["manifest"] for cell in self("render")["cells"]]

    def running(self, image=None):
        """The toy package's version, as plain `docker run` sees it."""
        return self.engine.run(image or self.channel, "python", "-c", "import app; print(app.VERSION)")

    def history(self, channel=None):
        return [(one["action"], one["manifest"]) for one in self("history", channel or self.channel)["releases"]]


def statuses(reply):
    return {check["name"]: check["status"] for check in reply["checks"]}


def check(reply, name):
    return next(one for one in reply["checks"] if one["name"] == name)
