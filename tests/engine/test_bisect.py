"""bisect, from machines that have nothing but the registry. Its search has quick tests of its own."""

import json
import shutil
import signal
from pathlib import Path

import pytest
import yaml

from tests.rig import oracle, packages, vendors
from tests.rig.engine import BASE, CACHE, SMALL, wait_until


@pytest.fixture
def fresh(new_project, engine):
    return new_project(engine, "fresh")


def bisect(machine, *arguments, code=0):
    """--json has to stand before a command."""
    return json.loads(machine.text("bisect", "--json", *arguments, code=code))


def names(changes):
    return [change["name"] for change in changes]


def python(script):
    return ["--", "python", "-c", script]


def trial_images(engine):
    return engine.docker("images", "--quiet", "--filter=label=envbuild/trial").split()


def test_a_trial_is_what_render_makes_of_its_pins_and_leaves_no_trace(upgrades, new_project, engine, engine26):
    base = engine.derive("rig/with-own:1", files=packages.installed("own", "1") | {"/etc/notes": "the base's"})
    old = {"packages": ["app==1", "lib==1", "client==1", "steady"], "env": {"MODE": "old", "GONE": "1"}}
    new = {"packages": ["app==2", "lib==2", "client==2", "steady", "own==2"], "env": {"MODE": "new"}}
    old["files"], new["files"] = {"notes-1.txt": "/etc/notes"}, {"notes-2.txt": "/srv/new/notes"}
    good, bad = (upgrades.push(base=base, **keys)["ref"] for keys in (old, new))
    tags, machine = upgrades.tags(), new_project(engine26, "fresh")

    # No change is in the base's own libraries, which take most of the time to list.
    lister = oracle.LISTER.replace("SKIPPED = {", 'SKIPPED = {"/usr/lib", "/.envbuild", ')
    script = f"{lister}\nimport core, sys; sys.exit(core.VERSION == '2')"
    reply = bisect(machine, good, bad, "--", "python", "-BI", "-c", script)
    assert names(reply["changes"]) == ["app", "client", "come", "core", "gone", "lib", "own", "files", "GONE", "MODE"]
    assert reply["culprits"] == [
        {"kind": "package", "name": "client", "old": "1", "new": "2"},
        {"kind": "package", "name": "come", "old": None, "new": "1"},
        {"kind": "package", "name": "core", "old": "1", "new": "2"},
    ]
    assert names(reply["held_back"]) == ["client", "core", "gone"] and reply["pins_tested"]
    for step in reply["steps"]:
        assert ("client" in names(step["changes"])) == ("core" in names(step["changes"]))

    def seen_in(changed):
        step = next(step for step in reply["steps"] if names(step["changes"]) == changed)
        return Path(step["log"]).read_text().splitlines()[0]

    # One of these starts from BAD's image, and one from GOOD's.
    pasted = yaml.safe_load(reply["pins_yaml"])["packages"]
    assert sorted(pasted) == ["app==2", "client==1", "come==1", "core==1", "gone==1", "lib==2", "own==2"]
    for keys, changed in (
        (new | {"packages": [*pasted, "steady"]}, ["app", "come", "lib", "own", "files", "GONE", "MODE"]),
        (old | {"packages": ["app==1", "lib==1", "client==2", "gone", "steady"]}, ["client", "come", "core"]),
    ):
        upgrades.builder.matrix(base=base, **keys)
        rendered = engine.run(upgrades.builder.cell("--no-test")["image"], "python", "-BI", "-c", lister)
        assert json.loads(seen_in(changed)) == json.loads(rendered)

    assert len(machine("list")["manifests"]) == 2 and not machine("show", bad)["evidence"]
    assert "names no manifest" in machine.error("show", "default", code=2)
    assert upgrades.tags() == tags and trial_images(engine26) == []


def small_conda_base(engine, folder):
    """Conda's real Python 3.8 and its six, without what would take long to copy."""
    conda = CACHE / "conda/base"
    if not conda.is_dir():
        pytest.skip("a conda base needs micromamba")
    unneeded = ("pip*", "setuptools*", "wheel*", "*distutils*.pth", "config-*", "ensurepip", "idlelib", "lib2to3")
    shutil.copytree(conda / "lib/python3.8", folder / "lib/python3.8", ignore=shutil.ignore_patterns(*unneeded))
    (folder / "bin").mkdir()
    shutil.copy(conda / "bin/python3.8", folder / "bin/python3")
    libraries = " ".join(f"/usr/lib/*/lib{name}.so.*" for name in ("dl", "util", "pthread", "rt"))
    lines = [f"FROM {SMALL}", f"COPY --from={BASE} {libraries} /usr/lib/", "COPY . /opt/conda"]
    dockerfile = "\n".join([*lines, "ENV PATH=/opt/conda/bin:$PATH"])
    engine.docker("build", "--network=none", "-t", "rig/small-conda:1", "-f", "-", folder, stdin=dockerfile)
    return "rig/small-conda:1"


def test_a_package_that_fails_only_on_the_other_python_is_found_with_that_foundation(upgrades, fresh, engine, tmp_path):
    upgrades.builder.wheel("native", "1", tag="cp38-cp38-linux_x86_64")
    upgrades.builder.wheel("native", "2", tag="cp311-cp311-linux_x86_64")
    script = 'seen="$(app1 || app2) on $(python -V)"; echo "$seen"; case $seen in "app 2 on Python 3.11"*) exit 1; esac'
    checks = [{"name": "command", "run": script, "expect": "app"}]
    conda = small_conda_base(engine, tmp_path / "conda")
    good = upgrades.push(base=conda, packages=["app==1", "lib==1", "native==1"], checks=checks)["ref"]
    bad = upgrades.push(packages=["app==2", "lib==2", "native==2"], checks=checks)["ref"]

    # `pins` fails a trial whose Python does not import each package as it should be.
    reply = bisect(fresh, good, bad, "--check=pins", "--check=command")
    assert names(reply["culprits"]) == ["base", "app", "native"]
    assert reply["culprits"][0]["old"].startswith("rig/small-conda:1, Python 3.8")
    assert {"six", "PATH"} <= set(names(reply["with_foundation"]))
    assert (names(reply["held_back"]), reply["pins"]) == (["app"], ["app==1", "lib==2", "native==2"])
    printed = {Path(step["log"]).with_name("command.log").read_text() for step in reply["steps"]}
    seen = {text.partition("\n")[0].rpartition(".")[0] for text in printed if text.startswith("app")}
    assert seen >= {"app 2 on Python 3.8", "app 1 on Python 3.11"}


def test_a_killed_search_goes_on_and_skips_what_cannot_run(two_changes, fresh, engine):
    runs, hang = fresh.write("work/runs", ""), fresh.write("work/hang", "")
    script = """if True:
        import app, lib, os, sys, time
        print(app.VERSION + lib.VERSION, file=open("/work/runs", "a"), flush=True)
        while app.VERSION != lib.VERSION and os.path.exists("/work/hang"):
            time.sleep(0.1)
        sys.exit(125 if app.VERSION != lib.VERSION and os.path.exists("/work/skip") else lib.VERSION == "2")
    """
    arguments = [*two_changes, "--mount", f"{runs.parent}:/work", *python(script)]
    # This one is the command's own, so envbuild prints text all the same.
    arguments.append("--json")
    process = fresh.start("bisect", *arguments)
    wait_until(lambda: runs.read_text().split() == ["11", "22", "21"], "the first trial")
    process.send_signal(signal.SIGKILL)
    process.communicate()
    assert len(trial_images(engine)) == 1
    (journal,) = (fresh.home / "bisect").iterdir()
    trial, before = json.loads(journal.read_text())["trial"], fresh("gc", "--dry-run")
    fresh.write(f"home/sif/{trial['image']}.sif", "as Apptainer would have left it")
    assert trial["tag"] in before["images"] and fresh("gc", "--dry-run")["files"] == before["files"] + 1

    process = fresh.start("bisect", *arguments)
    wait_until(lambda: runs.read_text().count("21") == 2, "that trial again")
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert (process.returncode, trial_images(engine)) == (130, [])

    hang.rename(hang.with_name("skip"))
    reply = bisect(fresh, *arguments, code=3)
    assert (reply["verdict"], reply["culprits"], names(reply["suspects"])) == ("inconclusive", [], ["app", "lib"])
    assert [(step["result"], step["resumed"]) for step in reply["steps"]] == [
        ("passed", True),
        ("failed", True),
        *[("skipped", False)] * 4,
    ]
    assert trial_images(engine) == []

    hang.with_name("skip").unlink()
    text = fresh.text("bisect", *arguments)
    assert "GOOD with lib" in text
    assert text.endswith('They passed:\n\npackages:\n  - "lib==1"  # held back\n  - "app==2"\n')
    assert (runs.read_text().count("11"), runs.read_text().count("22")) == (1, 1)
    assert list((fresh.home / "bisect").iterdir()) == []


def test_a_flaky_command_gives_no_culprit_until_steps_are_repeated(two_changes, fresh):
    script = """if True:
        import lib, os, sys
        if lib.VERSION == "2":
            print(end=".", file=open("/work/runs", "a"), flush=True)
            sys.exit(os.path.getsize("/work/runs") % 2)
    """
    arguments = [*two_changes, "--mount", f"{fresh.write('work/runs', '').parent}:/work"]
    reply = bisect(fresh, *arguments, *python(script), code=1)
    assert (reply["verdict"], reply["error"]["code"], reply["culprits"], reply["pins"]) == ("flaky", "flaky", [], [])
    assert names(bisect(fresh, *arguments, "--repeat=2", *python(script))["culprits"]) == ["lib"]


def test_a_slowdown_is_found_and_no_verdict_is_kept(upgrades, fresh):
    # It reports the time that its environment names, so that no verdict depends on this machine's speed.
    workload = """echo '{"samples": 100, "seconds": '$WAIT'}'"""
    good, bad = (upgrades.push(env={"WAIT": one, "OTHER": one})["ref"] for one in "12")
    reply = bisect(fresh, good, bad, "--accept", "--run", workload, "--rounds=3")
    assert reply["culprits"] == [{"kind": "env", "name": "WAIT", "old": "1", "new": "2"}]
    assert "Slowdown 50.0%" in reply["steps"][1]["detail"]
    assert yaml.safe_load(reply["pins_yaml"]) == {"env": {"WAIT": "1"}}
    assert not fresh("show", bad)["evidence"] and not list(fresh.folder.glob("*.html"))


def test_torch_and_its_plugin_move_together_with_what_post_install_made_of_them(upgrades, fresh, engine):
    keys = {"stack": "musa", "base": engine.derive("rig/small-musa:1", files=vendors.musa_sdk("5.2.0"))}
    keys["sources"] = {"default": "./wheels", "vendor": "./wheels"}
    upgrades.builder.wheel("numpy", "1.26.4")
    ends = []
    for torch, plugin in (("2.9.1", "2.9.1"), ("2.11.0", "2.11.0.post1")):
        upgrades.builder.wheel("torch", torch)
        upgrades.builder.wheel("torch_musa", plugin)
        patch = f"echo PATCHED = VERSION >> {packages.SITE}/torch/__init__.py"
        axes = {"sdk": "5.2", "torch": torch, "torch_musa": plugin}
        ends.append(upgrades.push(axes=axes, post_install=[patch], **keys)["ref"])
    command = python("import sys, torch, torch_musa; sys.exit(torch.PATCHED == '2.11.0')")

    reply = bisect(fresh, *ends, *command, code=3)
    assert reply["error"]["message"].startswith("GOOD could not run") and not reply["culprits"]
    reply = bisect(fresh, *ends, "--no-card", *command)
    assert names(reply["culprits"]) == ["torch", "torch-musa"]
    assert reply["changes"][0]["kind"] == "post_install" and reply["changes"][0]["old"].startswith(patch)
    # An axis alone would also admit a later post-release.
    exact = ["torch==2.9.1", "torch-musa==2.9.1"]
    assert yaml.safe_load(reply["pins_yaml"]) == {"axes": {"torch": "2.9.1", "torch_musa": "2.9.1"}, "packages": exact}
    pasted = {"axes": {"sdk": "5.2", "torch": "2.9.1", "torch_musa": "2.9.1"}, "packages": exact}
    assert fresh("show", upgrades.push(**keys | pasted)["ref"])["packages"]["torch-musa"] == "2.9.1"

    # A check that needs no card runs on this host, which has none, and keeps its mount.
    shutil.rmtree(fresh.home)
    check = {"name": "data", "run": "ls /mnt/marker && python -c 'import lib; assert lib.VERSION < \"2\"'"}
    keys |= pasted | {"checks": [check | {"device": False}]}
    ends = [upgrades.push(**keys | {"packages": [f"lib=={version}"]})["ref"] for version in "12"]
    mount = f"--mount={fresh.write('data/marker', '').parent}:/mnt:ro"
    assert names(bisect(fresh, *ends, "--check=data", mount)["culprits"]) == ["lib"]


def test_what_cannot_be_searched_is_refused(two_changes, fresh):
    good, bad = two_changes
    for arguments, said in (
        ([good, bad], "--check NAME, --accept or -- COMMAND"),
        ([good, bad, "--check=versions", "--rounds=3"], "--rounds needs --accept"),
        ([good, bad, "--check=version"], "Did you mean 'versions'"),
        ([good, bad, "--accept"], "--run"),
        ([good, good, "--check=versions"], "have no difference"),
        ([good, bad, "--check=versions", "--trial-repository=registry.example.com/trials"], "kubernetes://"),
    ):
        assert said in fresh.error("bisect", *arguments, code=2)
