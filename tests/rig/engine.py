"""A Docker engine of our own, which leaves the machine's engine and network alone."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tarfile
import tempfile
import time
from pathlib import Path

from tests.rig.cards import HostWithCards
from tests.rig.folders import new_private_folder

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "envbuild"
BASE = "rig/base:1"
# A fifth of its size, for the many tests that copy images about and need little but Python.
SMALL = "rig/small:1"
CONDA = "rig/conda:1"
_IN_SMALL = re.compile(
    r"\./(bin|lib|lib64|tmp|mnt|etc/(passwd|group|os-release|python3.11.*)|usr/lib64/.*|usr/lib/os-release"
    r"|var/lib/dpkg/status|usr/lib/python3.11/(?!lib2to3|pydoc_data|asyncio|test|unittest/mock).*"
    r"|usr/bin/(python3(.11)?|sh|dash|dpkg-query|cat|echo|env|head|ln|ls|mkdir|printenv|rm|sed|sleep|touch|true|yes)"
    r"|usr/lib/[^/]+/(ld-|lib(c|m|z|md|acl|expat|selinux|pcre2-8|ffi)\.so).*)"
)
RUNTIMES = {"mt": "MTHREADS_VISIBLE_DEVICES", "ascend": "ASCEND_VISIBLE_DEVICES", "acme": "ACME_CARDS"}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)


class PrivateEngine(HostWithCards):
    """The machine's dockerd, or with `containerd_store`, Docker 26 with the containerd image store."""

    def __init__(self, *, containerd_store=False, runtimes=RUNTIMES, hostname=None, **settings):
        assert (CACHE / "wheels").is_dir(), "run scripts/test, which installs what these tests need"
        self.folder = new_private_folder()
        self.url = f"unix://{self.folder}/d.sock"
        plugins = self.folder / "client/cli-plugins"
        plugins.mkdir(parents=True)
        (plugins / "docker-buildx").symlink_to(CACHE / "trixie/usr/libexec/docker/cli-plugins/docker-buildx")
        clean = {name: value for name, value in os.environ.items() if not name.startswith(("DOCKER_", "BUILDX_"))}
        # Podman refuses a DOCKER_CONFIG that lacks this file.
        (plugins.parent / "config.json").write_text("{}")
        self.env = clean | {"DOCKER_HOST": self.url, "DOCKER_CONFIG": str(plugins.parent)}
        self._hostname = hostname
        self._path = f"{os.environ['PATH']}:/usr/sbin"
        if containerd_store:
            programs = self.folder / "bin"
            programs.mkdir()
            for program in (CACHE / "trixie/usr/sbin/dockerd", *(CACHE / "trixie/usr/bin").glob("containerd*")):
                (programs / program.name).symlink_to(program)
            self._path = f"{programs}:{self._path}"
            settings["features"] = {"containerd-snapshotter": True}
        settings |= {
            "data-root": f"{self.folder}/data",
            "exec-root": f"{self.folder}/run",
            "pidfile": f"{self.folder}/pid",
        }
        settings |= {"hosts": [self.url], "bridge": "none", "iptables": False, "ip-forward": False, "ip-masq": False}
        # On a machine whose own containerd runs, ours keeps to namespaces of its own.
        settings |= {
            "containerd-namespace": self.folder.name.replace("_", "x"),
            "containerd-plugins-namespace": "eb-plugins",
        }
        settings["runtimes"] = {
            name: {"path": self.runtime_program(name, variable)} for name, variable in runtimes.items()
        }
        (self.folder / "daemon.json").write_text(json.dumps(settings))
        self.start()

    def start(self):
        command = [shutil.which("dockerd", path=self._path), "--config-file", self.folder / "daemon.json"]
        if self._hostname:
            script = 'echo "$0" > /proc/sys/kernel/hostname && exec "$@"'
            command = ["unshare", "--uts", "sh", "-c", script, self._hostname, *command]
        with (self.folder / "log").open("a") as log:
            env = self.env | {"PATH": self._path}
            self.process = subprocess.Popen(command, env=env, stdout=log, stderr=log, start_new_session=True)

        def answers():
            assert self.process.poll() is None, (self.folder / "log").read_text()[-2000:]
            return self.try_docker("version").returncode == 0

        wait_until(answers, "the engine")

    def kill(self):
        """As a power cut would, with its containerd."""
        with contextlib.suppress(OSError):
            os.kill(int((self.folder / "run/containerd/containerd.pid").read_text()), signal.SIGKILL)
        self.process.kill()
        self.process.wait()
        for stale in ("pid", "run/containerd/containerd.pid"):
            (self.folder / stale).unlink(missing_ok=True)

    def stop(self):
        if containers := self.try_docker("ps", "-aq").stdout.split():
            self.try_docker("rm", "-f", *containers)
        self.process.terminate()
        try:
            self.process.wait(30)
        except subprocess.TimeoutExpired:
            self.kill()
        mounts = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()]
        for mount in sorted((one for one in mounts if one.startswith(f"{self.folder}/")), reverse=True):
            subprocess.run(["umount", "-l", mount], check=False)
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def try_docker(self, *arguments, stdin=None, cwd=None):
        env = self.env | {"DOCKER_BUILDKIT": "1", "BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}
        command = ["docker", *map(str, arguments)]
        return subprocess.run(command, env=env, input=stdin, cwd=cwd, capture_output=True, text=True, check=False)

    def docker(self, *arguments, **options):
        done = self.try_docker(*arguments, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def run(self, image, *command):
        return self.docker("run", "--rm", "--pull=never", "--network=none", image, *command)

    def inspect(self, image):
        done = self.try_docker("image", "inspect", image)
        return json.loads(done.stdout)[0] if done.returncode == 0 else None

    def layers(self, image):
        return self.inspect(image)["RootFS"]["Layers"]

    def containers(self):
        return self.docker("ps", "-aq").split()

    def with_base(self, *bases):
        for base in bases or (BASE, SMALL):
            if not self.inspect(base):
                root = CACHE / "base.tar" if base == BASE else self._small_tar()
                self.docker(
                    "import", "--change", "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin", root, base
                )
        return self

    def with_conda_base(self):
        """A real conda Python in /opt/conda, with pip and six."""
        if not self.inspect(CONDA):
            dockerfile = f"FROM {BASE}\nCOPY . /opt/conda\nENV PATH=/opt/conda/bin:$PATH"
            self.docker("build", "--network=none", "-t", CONDA, "-f", "-", CACHE / "conda/base", stdin=dockerfile)
        return CONDA

    def _small_tar(self):
        path = self.folder / "small.tar"
        if not path.exists():
            with tarfile.open(CACHE / "base.tar") as whole, tarfile.open(path, "w") as small:
                for member in whole:
                    if _IN_SMALL.fullmatch(member.name):
                        small.addfile(member, whole.extractfile(member) if member.isfile() else None)
        return path

    def derive(self, tag, *instructions, base=SMALL, files=None, links=None):
        """An image made by hand, as a team would have before envbuild."""
        with tempfile.TemporaryDirectory() as folder:
            for name, text in (files or {}).items():
                path = Path(folder, "root", name.lstrip("/"))
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text)
                path.chmod(0o755)
            for name, target in (links or {}).items():
                path = Path(folder, "root", name.lstrip("/"))
                path.parent.mkdir(parents=True, exist_ok=True)
                path.symlink_to(target)
            Path(folder, "Dockerfile").write_text(
                "\n".join([f"FROM {base}", *(["COPY root/ /"] if files or links else []), *instructions])
            )
            self.docker("build", "--network=none", "-t", tag, folder)
        return tag

    def build_by_hand(self, cell, tag):
        """A rendered cell, with neither envbuild nor the cache."""
        self.docker("build", "--no-cache", "--network=none", "-t", tag, "-f", cell["dockerfile"], cell["context"])
        return tag
