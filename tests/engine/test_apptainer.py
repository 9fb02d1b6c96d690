"""Apptainer, and what Slurm's jobs have in common with it: the SIF, and what a container does and does not get."""

import json
import os
import shutil
import signal
import subprocess

import pytest

from envbuild.workflows.gc import gc
from tests.engine.test_shared_home import as_user
from tests.rig import homes
from tests.rig.engine import wait_until
from tests.rig.folders import new_folder
from tests.rig.project import Project, check, statuses
from tests.rig.sites import with_cards
from tests.rig.sites.apptainer import HOST_PATH
from tests.rig.toy_on_cards import AWKWARD, seen_by_check
from tests.rig.vendors import plug_in_musa

NOBODY = 65534
on_both = pytest.mark.parametrize("site", ["apptainer", "slurm"], indirect=True)


@pytest.fixture
def site(request):
    kind = getattr(request, "param", "apptainer")
    yield from with_cards(request.getfixturevalue(f"{kind}_site"))


@on_both
def test_a_check_gets_the_image_and_the_card_and_nothing_else_of_the_host(user, site, toy):
    user.write("private/secret", "")
    leaks = dict.fromkeys(["PYTHONSTARTUP", "APPTAINERENV_LEAK", "SINGULARITYENV_LEAK", "ftp_proxy", "OWN"], "leaked")
    user.env |= leaks | {"HOME": f"{user.folder}/private", "APPTAINER_BIND": f"{user.folder}:/home/envbuild/leak"}
    user.env["PYTHONPATH"] = f"{user.env.get('PYTHONPATH', '')}:/leaked"
    seen = seen_by_check(user("test", toy, "--engine", site.address, "--check=look", code=1))
    env = seen["env"]
    assert [name for name, value in env.items() if "leaked" in value] == []
    assert (env["OWN"], env["LANG"], env["THROUGH"], seen["folder"]) == (AWKWARD, "C.UTF-8", "entrypoint", "/work dir")
    assert (seen["cards"], env["MUSA_VISIBLE_DEVICES"]) == (["/dev/mtgpu.0"], "0")
    assert (seen["home"], seen["network"]) == ([], ["lo"])
    assert seen["shm"] > 1 << 30


@on_both
def test_run_takes_the_images_command_and_awkward_words_and_paths(user, site, toy):
    run = ["run", toy, "--engine", site.address]
    seen = json.loads(user.text(*run, "-e", f"OWN=mine {AWKWARD}\n"))
    assert (seen["words"], seen["env"]["OWN"]) == ([AWKWARD], f"mine {AWKWARD}\n")

    data = user.write('a,"b" $c/file', "content\n").parent
    script = 'cat "/d,e/file"; echo "[$THROUGH]"; cat; touch /d,e/new'
    process = user.start(*run, "-v", f"{data}:/d,e:ro", "--no-entrypoint", "--", "sh", "-c", script, stdin=-1)
    output, errors = process.communicate("input\n", timeout=60)
    assert (output, process.returncode) == ("content\n[]\ninput\n", 1), errors
    assert "Read-only file system" in errors


@on_both
def test_an_ordinary_user_needs_no_root(site, toy):
    folder = new_folder()
    try:
        user = Project(folder / "user")
        # The login host cannot reach the registry, so the image is brought into the home first.
        (manifest_id,) = user("export", toy, "-o", folder / "unused")["manifests"]
        subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", user.folder], check=True)
        host = getattr(site, "login", None) or site.host
        user.launcher = [*host.enter, f"--wdns={user.folder}", *as_user(NOBODY, folder / "staging")]
        user.env |= {"PATH": HOST_PATH, "HOME": str(user.folder), "SLURM_CONF": site.env.get("SLURM_CONF", "")}
        # This machine lets only root open /dev/fuse.
        user.env["APPTAINER_UNSQUASH"] = "1"
        seen = seen_by_check(user("test", manifest_id, "--engine", site.address, "--check=look", code=1))
        assert (seen["user"], seen["cards"], seen["network"]) == (NOBODY, ["/dev/mtgpu.0"], ["lo"])
        assert [sif.stat().st_uid for sif in user.home.glob("sif/*.sif")] == [NOBODY]
    finally:
        shutil.rmtree(folder)


def test_devices_chooses_among_the_cards(user, site, toy):
    plug_in_musa(site, count=3)
    run = ["run", toy, "--engine", site.address]
    seen = json.loads(user.text(*run, "--devices=1-2"))
    assert (seen["cards"], seen["env"]["MUSA_VISIBLE_DEVICES"]) == (["/dev/mtgpu.1", "/dev/mtgpu.2"], "0,1")
    user.text(*run, "--devices=5", code=3)
    assert "has no /dev/mtgpu.5" in user.stderr


def test_nv_that_finds_no_card_is_no_pass(user, site, toy_on_cards):
    cuda = toy_on_cards.variant("cuda", checks=[{"name": "anything", "run": "echo fine"}])
    reply = user("test", cuda, "--engine", site.address, code=3)
    assert statuses(reply) == {"pins": "passed", "anything": "not-run"}
    assert "has no /dev/nvidiaN" in check(reply, "anything")["detail"]
    user.text("run", cuda, "--engine", site.address, code=3)

    # With a node and no driver, Apptainer only warns.
    site.plug_in({}, node="/dev/nvidia")
    reply = user("test", cuda, "--engine", site.address, "--check=anything", code=3)
    assert "nvidia-smi is not in the container" in check(reply, "anything")["detail"]


def test_an_entrypoint_that_cannot_start_fails_the_checks(user, site, toy_on_cards):
    broken = toy_on_cards.variant(entrypoint=["/absent"])
    reply = user("test", broken, "--engine", site.address, "--check=card", code=1)
    assert "entrypoint cannot start" in check(reply, "card")["detail"]


def test_testinfra_is_not_run_and_says_why(user, site, toy):
    reply = user("test", toy, "--engine", site.address, "--check=infra", "--allow-host-tests", code=3)
    assert "cannot connect to an Apptainer container" in check(reply, "infra")["detail"]


def test_a_container_ends_when_envbuild_is_killed(user, site, toy):
    process = user.start("test", toy, "--engine", site.address, "--check=hang")
    wait_until(site.running, "the check to start")
    process.send_signal(signal.SIGKILL)
    process.communicate()
    wait_until(lambda: not site.running(), "the container to end", 10)
    assert site.leftovers(), "its folder is left for the next command"
    user("test", toy, "--engine", site.address, "--check=card")


def test_two_commands_make_one_sif(user, site, toy):
    del user.env["ENVBUILD_SHARED"]
    user("show", toy)
    both = [user.start("run", toy, "--engine", site.address, "--", "true") for _ in range(2)]
    said = "".join(process.communicate(timeout=120)[1] for process in both)
    assert [process.returncode for process in both] == [0, 0], said
    assert said.count("restoring") == 1
    assert len(list(user.home.glob("sif/*.sif"))) == 1


def test_gc_removes_the_sifs_of_what_it_gives_up_on_a_host_with_no_engine(user, site, monkeypatch):
    del user.env["ENVBUILD_SHARED"]
    # The second takes the place of the first, as the cell's last render.
    for marker in ("old", "new"):
        manifest_id = homes.add_environment(user.home, "cell", marker=marker)
        user.text("run", manifest_id, "--engine", site.address, "--print")
    assert len(list(user.home.glob("sif/*.sif"))) == 2

    for name in ("ENVBUILD_SHARED", "ENVBUILD_ENGINE", "DOCKER_HOST", "DOCKER_CONTEXT"):
        monkeypatch.delenv(name, raising=False)
    for module in ("default", "endpoint"):
        monkeypatch.setattr(f"envbuild.engine.{module}.DEFAULT_SOCKET", f"unix://{user.folder}/no.sock")
    with monkeypatch.context() as bare:
        for name in ("PATH", "DOCKER_CONFIG"):
            bare.setenv(name, str(user.folder))
        session = homes.session_in(user.home)
        gc(session, 3, dry_run=False, accept_loss=False)
    assert {path.stem for path in user.home.glob("sif/*")} == {session.ledger.manifest(manifest_id).content.id}


def test_an_exported_sif_runs_without_envbuild(user, site, toy):
    reply = user("export", toy, "--format=sif", "-o", "toy.sif")
    assert reply["size"] == (user.folder / "toy.sif").stat().st_size
    command = ["apptainer", "exec", "--containall", "--no-privs", user.folder / "toy.sif", "printenv", "OWN"]
    assert subprocess.check_output(command, env=user.env, text=True) == f"{AWKWARD}\n"


def test_a_damaged_layer_makes_no_sif(user):
    manifest_id = homes.add_environment(user.home, "damaged")
    other = homes.add_environment(user.home, "another")
    ledger = homes.session_in(user.home).ledger
    layer, other_layer = (ledger.manifest(one).layers[0] for one in (manifest_id, other))
    # The record of a layer leads to a file that is whole, and is another layer.
    ledger.db.query("UPDATE parts SET sha256 = ? WHERE part = ?", user.stored_layer(other_layer).name, layer)
    assert "is damaged" in user.error("export", manifest_id, "--format=sif", "-o", "out/x.sif", code=3)
    assert os.listdir(user.folder / "out") == []


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["run", "--engine=apptainer://", "--runtime=mt"], "--runtime does not apply"),
        (["run", "--engine=apptainer://", "--network=bridge"], "no network 'bridge'"),
        (["run", "--engine=apptainer://", "-v", "cache:/cache"], "no named volumes"),
        (["run", "--engine=apptainer://gpu1"], "runs on this host"),
        (["export", "--format=sif", "--evidence-only", "-o", "x"], "one image and nothing else"),
        (["export", "--format=tar", "-o", "x"], "oci, sif"),
    ],
)
def test_what_apptainer_cannot_do_is_refused(user, toy, arguments, said):
    user.text(*arguments, toy, code=2)
    assert said in user.stderr
