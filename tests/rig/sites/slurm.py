"""A Slurm cluster of our own: a login host and two nodes.

Slurm listens on every address, so the cluster has a network of its own, with only a loopback and all ports free.
envbuild stays outside, near the tests' registries, and finds programs on its PATH that lead to the login host.
"""

import os
import shutil
import stat
import subprocess

import pytest

from tests.rig.engine import CACHE, wait_until
from tests.rig.folders import new_folder
from tests.rig.sites.apptainer import HOST_PATH, Host, containers_of

_CONFIGURATION = """
ClusterName=rig
SlurmctldHost=login(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdSpoolDir={folder}/%n/spool
SlurmdPidFile={folder}/%n/slurmd.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
PropagateResourceLimits=NONE
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
KillWait=5
GresTypes=gpu,npu
NodeName=n1 NodeAddr=127.0.0.11 Port=6821 Features=fast,old CPUs=8 Gres=gpu:s5000:2,npu:2
NodeName=n2 NodeAddr=127.0.0.12 Port=6822 Features=fast,new CPUs=8 Gres=gpu:s5000:2,npu:2
PartitionName=main Nodes=ALL Default=YES MaxTime=600
PartitionName=short Nodes=n2 MaxTime=3
PartitionName=closed Nodes=ALL State=DOWN
"""


class SlurmSite:
    address = "slurm://"

    def __init__(self, folder, shared):
        self.folder, self.shared = folder, shared
        self._hosts, self._daemons = [], []
        self.env = {"PATH": f"{folder}/bin:{os.environ['PATH']}", "SLURM_CONF": str(folder / "slurm.conf")}
        self.env |= {"ENVBUILD_SHARED": str(shared), "APPTAINER_CONFIGDIR": str(folder / "config")}
        # So that a job's scratch folder is seen, if it is left.
        (folder / "tmp").mkdir()
        (folder / "tmp").chmod(0o1777)
        self.env["TMPDIR"] = str(folder / "tmp")

    def start(self):
        self._configure()
        self.login = self._host("login", ["unshare", "--net"])
        self.call("ip", "link", "set", "lo", "up")
        # getaddrinfo finds nothing on a host that has no address but 127.0.0.1.
        self.call("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
        same_network = ["nsenter", f"--target={self.login.pid}", "--net"]
        self.nodes = {name: self._host(name, same_network) for name in ("n1", "n2")}
        for program in ("sbatch", "srun", "squeue", "sinfo", "scancel", "apptainer"):
            self.login.add_way_in(self.folder / "bin", program)

        self.call("mungekey", "--create", f"--keyfile={self.folder}/munge.key")
        paths = {"key-file": "munge.key", "socket": "munge.sock", "pid-file": "munge.pid", "seed-file": "munge.seed"}
        self._serve(self.login, "munged", "-F", *(f"--{name}={self.folder}/{path}" for name, path in paths.items()))
        wait_until((self.folder / "munge.sock").exists, "MUNGE")
        self._serve(self.login, "slurmctld", "-D")
        for node in self.nodes.values():
            self._serve(node, "slurmd", "-D", "-N", node.name)
        self.wait_until_idle()

    def _configure(self):
        (self.folder / "state").mkdir()
        (self.folder / "slurm.conf").write_text(_CONFIGURATION.format(folder=self.folder))
        (self.folder / "plugstack.conf").touch()
        # Slurm needs these from its start. The nodes in each host's /dev come and go with the tests.
        for name in ("gpu0", "gpu1", "npu0", "npu1"):
            os.mknod(self.folder / name, stat.S_IFCHR | 0o666, os.makedev(1, 3))
        gres = f"Name=gpu Type=s5000 File={self.folder}/gpu[0-1]\nName=npu File={self.folder}/npu[0-1]\n"
        (self.folder / "gres.conf").write_text(gres)

    def _host(self, name, network):
        host = Host(self.folder, name, software=CACHE / "slurm/usr", network=network)
        self._hosts.append(host)
        # Installing the package would make these links. Under any other name, the daemons ignore a node's gres.
        for daemon in ("slurmctld", "slurmd", "slurmstepd"):
            host.path(f"/usr/sbin/{daemon}").symlink_to(f"{daemon}-wlm")
        hosts = self.folder / name / "hosts"
        hosts.write_text("127.0.0.1 localhost login\n127.0.0.11 n1\n127.0.0.12 n2\n")
        host.call("mount", "--bind", hosts, "/etc/hosts")
        return host

    def _serve(self, host, *command):
        """With process ids of its own, so that all that it has started ends with it. The shell reaps orphans."""
        alone = ["unshare", "--pid", "--kill-child", "--mount-proc", "--propagation=slave", "sh", "-c", '"$@"; :', "sh"]
        with (self.folder / f"{host.name}-{command[0]}.log").open("w") as log:
            process = subprocess.Popen([*host.enter, *alone, *command], env=self._own_env, stdout=log, stderr=log)
        self._daemons.append(process)

    @property
    def _own_env(self):
        return self.env | {"PATH": HOST_PATH}

    def call(self, *command, folder="/", **variables):
        """On the login host."""
        command = [*self.login.enter, f"--wdns={folder}", *map(str, command)]
        done = subprocess.run(command, env=self._own_env | variables, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def wait_until_idle(self):
        wait_until(lambda: self.call("sinfo", "-h", "-p", "main", "-o", "%T") == "idle", "the nodes")

    def jobs(self, *filters):
        return self.call("squeue", "-h", "-o", "%i", *filters).split()

    def plug_in(self, tools, **details):
        for node in self.nodes.values():
            node.plug_in(tools, **details)

    def unplug(self):
        for node in self.nodes.values():
            node.unplug()

    def running(self):
        return len(containers_of(self.shared))

    def leftovers(self):
        # A job that has ended is listed as COMPLETING for a moment.
        wait_until(lambda: not self.jobs("--states=completing"), "jobs to end")
        folders = [*self.shared.glob("jobs/*"), *self.folder.glob("tmp/*")]
        return [*self.jobs(), *containers_of(self.shared), *folders]

    def stop(self):
        for daemon in self._daemons:
            daemon.kill()
            daemon.wait()
        for host in self._hosts:
            host.stop()
        shutil.rmtree(self.folder)


@pytest.fixture(scope="session")
def slurm_site(shared_folder):
    if not (CACHE / "slurm").is_dir():
        pytest.skip("there is no Slurm in the cache folder: run scripts/setup-tests")
    site = SlurmSite(new_folder(), shared_folder)
    try:
        site.start()
        yield site
    finally:
        site.stop()
