"""The MUSA stack on the rig: a real runtime and real PyTorch, with a stand-in where the card would be."""

import shutil
from pathlib import Path

import pytest

from tests.rig import packages, vendors
from tests.rig.engine import BASE, SMALL, PrivateEngine
from tests.rig.project import Project, check, statuses
from tests.rig.servers import serve
from tests.rig.vendors import MUSA_CELL, TORCH_MUSA, plug_in_musa

AXES = {"sdk": ["5.2"], "torch": ["2.11"], "torch_musa": ["2.11.0.post1"]}
STOCK = ["pins", "toolchain", "import", "matmul", "train-step"]


def write_matrix(project, real, **keys):
    sources = {"default": real["public"], "vendor": real["vendor"]}
    project.matrix(**{"stack": "musa", "axes": AXES, "base": real["base"], "sources": sources} | keys)


@pytest.fixture(scope="module")
def _built(_engine, real):
    project = real["store"].join(Project(real["folder"] / "musa", _engine, "musa"))
    write_matrix(project, real)
    project.cell("--no-test")
    return project


@pytest.fixture
def musa(_built, real, engine):
    """A built environment with no evidence yet, on a host with one card."""
    state = (_built.home / "state.db").read_bytes()
    write_matrix(_built, real)
    plug_in_musa(engine)
    yield _built
    (_built.home / "state.db").write_bytes(state)


def assert_blocked(project, manifest):
    assert project("promote", manifest, "musa:blocked", "--dry-run", code=1)["error"]["code"] == "no-evidence"


def assert_fails(project, check_name, said):
    manifest = project.cell("--no-test")["manifest"]
    result = check(project("test", manifest, "--check", check_name, code=1), check_name)
    assert result["status"] == "failed" and said in f"{result['detail']} {result['cause']}"
    assert_blocked(project, manifest)


def test_from_lock_to_manifest_to_rollback_and_a_changed_driver(musa, real, engine):
    old = musa.cell("--runtime=mt")
    assert statuses(old) == dict.fromkeys(STOCK, "passed")
    assert all(check(old, name)["detail"].endswith(" on musa:0") for name in STOCK[2:])
    assert check(old, "toolchain")["detail"] == "sdk 5.2.0; mcc version 5.2.0"
    (evidence,) = musa("show", MUSA_CELL)["evidence"]
    assert (evidence["driver"], evidence["devices"], evidence["runtime"]) == ("3.3.5-server", ["MTT S5000"], "mt")
    assert musa.cell()["status"] == "unchanged" and len(musa("show", MUSA_CELL)["evidence"]) == 1
    musa("promote", MUSA_CELL, musa.channel)

    plug_in_musa(engine, driver="5.2.0-server")
    assert "not passed on driver 5.2.0-server" in musa.error("promote", MUSA_CELL, "musa:other")
    write_matrix(musa, real, env={"GENERATION": "2"})
    musa("promote", musa.cell()["manifest"], musa.channel)
    reply = musa("rollback", musa.channel)
    assert "5.2.0-server" in reply["warnings"][0] and "3.3.5-server" in reply["warnings"][0]
    assert {"kind": "driver", "name": "passed on", "old": "5.2.0-server", "new": "3.3.5-server"} in reply["changes"]
    assert engine.inspect(musa.channel)["Id"] == engine.inspect(old["image"])["Id"]
    command = musa.text("run", musa.channel, "--print", "--devices", "0,1")
    assert "--runtime=mt" in command and "MTHREADS_VISIBLE_DEVICES=0,1" in command and "privileged" not in command


@pytest.mark.parametrize(
    ("fault", "failing", "said"),
    [
        ("wrong-product", "matmul", "relative error 5.0e-02"),
        ("nan-gradients", "train-step", "gradients hold NaN"),
        ("crash", "matmul", "killed by signal 6"),
    ],
)
def test_a_wrong_answer_fails_its_check_alone(musa, engine, fault, failing, said):
    plug_in_musa(engine, fault=fault)
    reply = musa("test", MUSA_CELL, code=1)
    assert statuses(reply) == dict.fromkeys(STOCK, "passed") | {failing: "failed"}
    assert said in check(reply, failing)["detail"]
    assert_blocked(musa, MUSA_CELL)


def test_a_hang_ends_at_its_deadline_and_the_next_check_still_runs(musa, real, engine):
    plug_in_musa(engine, fault="hang")
    write_matrix(musa, real, checks=[{"name": "matmul", "timeout": 2}])
    cell = musa.cell(code=1)
    assert statuses(cell) == dict.fromkeys(STOCK, "passed") | {"matmul": "failed"}
    assert "within 2 s" in check(cell, "matmul")["detail"]
    assert_blocked(musa, MUSA_CELL)


@pytest.mark.parametrize(
    ("fault", "said"),
    [("cpu-fallback", "ran on cpu, not on musa"), ("unavailable", "is False, though the host has a MTT S5000")],
)
def test_work_that_misses_the_card_is_no_pass(musa, engine, fault, said):
    plug_in_musa(engine, fault=fault)
    assert said in check(musa("test", MUSA_CELL, "--check", "matmul", code=1), "matmul")["detail"]


@pytest.mark.parametrize("host", ["no-runtime", "nothing-injected", "no-card"])
def test_with_no_device_the_image_is_recorded_and_its_checks_are_not_run(musa, engine, host):
    engine.unplug() if host == "nothing-injected" else plug_in_musa(engine, count=0)
    cell = musa.cell(*(["--runtime=absent"] if host == "no-runtime" else []), code=3)
    assert statuses(cell) == dict.fromkeys(STOCK[:2], "passed") | dict.fromkeys(STOCK[2:], "not-run")
    if host == "no-runtime":
        assert "it has acme, ascend" in check(cell, "import")["detail"]
        assert musa.stderr.startswith("warning: No device")
    assert_blocked(musa, cell["manifest"])


def test_an_empty_vendor_tool_that_exits_0_fails(musa, engine):
    engine.plug_in({"/usr/bin/mthreads-gmi": ""})
    reply = musa("test", MUSA_CELL, code=1)
    assert [statuses(reply)[name] for name in STOCK[2:]] == ["failed", "not-run", "not-run"]
    assert "injection failed" in check(reply, "import")["cause"]
    assert_blocked(musa, MUSA_CELL)


def test_a_failed_import_is_diagnosed_from_its_first_exception_and_keeps_the_chain(musa, engine):
    plug_in_musa(engine, fault="load:libmusa.so.1.0: undefined symbol: PVRSRVGetDevInfo")
    result = check(musa("test", MUSA_CELL, "--check", "import", code=1), "import")
    assert "PVRSRVGetDevInfo" in result["detail"] and "does not fit the host's driver" in result["cause"]
    for text in (result["output"], Path(result["log"]).read_text()):
        assert "PVRSRV" in text and "different directory" in text and "Failed to load the backend" in text
    assert_blocked(musa, MUSA_CELL)


@pytest.mark.parametrize(
    ("keys", "failing", "said"),
    [
        ({"post_install": ["rm /usr/local/musa/bin/mcc"]}, "toolchain", "The image has no mcc"),
        ({"axes": AXES | {"sdk": ["5.1"]}}, "toolchain", "the cell says 5.1, the image has 5.2.0"),
        ({"packages": ["numpy==2.3.5"]}, "import", "the image has numpy 2"),
        ({"entrypoint": ["true"], "post_install": ["rm -r /envbuild/lib/*/site-packages/numpy"]}, "import", "numpy"),
    ],
    ids=["no-mcc", "other-sdk", "numpy-2", "broken-behind-true"],
)
def test_a_broken_image_fails_with_its_diagnosis(musa, real, keys, failing, said):
    write_matrix(musa, real, **keys)
    assert_fails(musa, failing, said)


@pytest.mark.xdist_group("public-torch")
def test_an_image_with_stock_torch_fails_with_its_diagnosis(torch_project, real, engine):
    plug_in_musa(engine)
    axes = {axis: values for axis, values in AXES.items() if axis != "torch"}
    stock_torch = {"require": "torch", "from": "default"}
    write_matrix(torch_project, real, axes=axes, constraints=["torch"], packages=[stock_torch])
    assert_fails(torch_project, "import", "torch is a stock or mismatched build")


def test_a_sound_image_behind_an_entrypoint_of_true_passes_on_the_named_card_only(musa, real, engine):
    write_matrix(musa, real, entrypoint=["true"], axes=AXES | {"gpu": ["s4000"]})
    cell = musa.cell()
    assert statuses(cell) == dict.fromkeys(STOCK, "passed")
    assert "has not run on a S4000" in musa.error("promote", cell["manifest"], "musa:gpu", "--dry-run")
    plug_in_musa(engine, name="MTT S4000")
    musa("test", cell["manifest"])
    musa("promote", cell["manifest"], "musa:gpu", "--dry-run")


def test_the_optional_checks_need_enough_cards_and_a_right_kernel(musa, engine):
    names = ["--check=compile", "--check=p2p", "--check=collectives"]
    assert statuses(musa("test", MUSA_CELL, *names, code=3)) == {
        "compile": "passed",
        "collectives": "not-run",
        "p2p": "not-run",
    }
    plug_in_musa(engine, count=2, fault="wrong-kernel")
    reply = musa("test", MUSA_CELL, *names[:2], code=1)
    assert statuses(reply) == {"compile": "failed", "p2p": "passed"}
    assert [link["direct"] for link in check(reply, "p2p")["data"]["links"]] == [True, False]
    assert "compile failed" in musa.error("promote", MUSA_CELL, "musa:blocked")


def test_doctor_looks_through_the_runtime(musa, engine):
    assert musa("doctor", "--stack", "musa")["host"] == {
        "driver": "3.3.5-server",
        "devices": [{"name": "MTT S5000", "model": "S5000"}],
    }
    engine.unplug()
    (failed,) = (one for one in musa("doctor", "--stack", "musa", code=3)["findings"] if one["status"] == "failed")
    assert failed["name"] == "cards" and "register the runtime" in failed["remedy"]


def toy_stack(project):
    """Vendor and public wheels with the traps of the real ones, and a base that stands for Ubuntu."""
    vendor = project.folder / "vendor"
    for version in (
        TORCH_MUSA,
        "2.11.0.post2+musa5.2.0",
        "2.11.0.post1+musa5.3.0",
        "2.9.0+musa.4.3.6",
        "2.9.0+musa5.2.0",
    ):
        for name in ("torch", "torch_musa"):
            packages.wheel(vendor, name, version, files={f"{name}.py": "raise ImportError('no driver in a build')"})
    packages.wheel(vendor, "triton", "3.2.0", files={"triton.py": "ORIGIN = 'vendor'"})
    project.wheel("triton", "3.2.0", ["nvidia-x"])
    project.wheel("torch", "2.11.0", ["nvidia-x"])
    project.wheel("app", "1", ["triton", "torch"])
    for name, version in (("numpy", "1.26.4"), ("numpy", "2.2.6"), ("mkl", "2024.0.0"), ("nvidia-x", "1")):
        project.wheel(name, version)
    project.engine.derive("mirror.invalid/library/ubuntu:22.04", "RUN rm /etc/apt/sources.list", base=BASE)
    return {"stack": "musa", "base": None, "python": "3.11", "packages": ["app"]}


def test_the_sdk_comes_from_the_vendors_apt_repository_or_its_archives(project, engine):
    keys, repository = toy_stack(project), project.folder / "apt"
    for name in [
        "g++",
        "libpython3.10",
        "libnuma1",
        "libopenmpi3",
        "libomp5",
        "libgfortran5",
        "libopenblas0",
        "musa-mupti-5-1",
    ]:
        packages.deb(repository / "pool", name, "1")
    packages.deb(repository / "pool", "patchelf", "1", {"usr/bin/patchelf": '#!/bin/sh\necho "$@" > /patched'})
    libraries = {f"/usr/local/musa/lib/{name}": "" for name in ("libmupti.so.1.2", "libmusolver.so")}
    packages.deb(repository / "pool", "mtcc-5-1", "5.1.0", vendors.musa_sdk("5.1.0") | libraries)
    packages.deb(repository / "pool", "musa-toolkit-5-1", "5.1.0", control="Depends: mtcc-5-1")
    for name, versions in (("libmudnn3-musa-5", ("3.3.0.0", "3.4.0.0")), ("mccl-s5000", ("2.3.0-1", "2.4.0"))):
        for version in versions:
            packages.deb(repository / "pool", name, version)
    key = packages.deb(
        project.folder, "musa-repo", "1", {"usr/share/keyrings/musa.gpg": packages.sign_repository(repository)}
    )
    (repository / "pool/jammy/amd64").mkdir(parents=True)
    shutil.move(key, repository / "pool/jammy/amd64/musa-repo-jammy_1.0.0.11-1_all.deb")
    old = {"torch": "2.9.0", "torch_musa": "2.9.0"}
    include = [
        {"sdk": "5.1", "torch": "2.11", "torch_musa": "2.11.0.post1"},
        {"sdk": "4.3.6"} | old,
        {"sdk": "4.3.5"} | old,
    ]
    sdk = {f"musa_toolkits_install/sdk{path}": text for path, text in vendors.musa_sdk("4.3.6").items()}
    packages.tar(
        project.folder / "sdk/4.3.6/musa_toolkits_rc4.3.6.tar.gz",
        sdk | {"musa_toolkits_install/install.sh": "cp -r sdk/usr /"},
    )
    packages.tar(project.folder / "sdk/4.3.6/mudnn.3.1.6.PH1.tar.gz", {"mudnn/install_mudnn.sh": 'echo "$1" > /mudnn'})
    packages.tar(project.folder / "sdk/4.3.6/mccl.2.1.6.PH1.tar.gz", {"mccl/install.sh": "echo yes > /mccl"})

    with serve(repository) as server, serve(project.folder / "vendor") as index:
        sources = {"default": "./wheels", "vendor": f"{index.url}/simple", "sdk_apt": server.url}
        # The archives' recipe takes these from the distribution, which this base does not reach.
        apt = {
            "repos": [
                {
                    "name": "sdk_apt",
                    "url": server.url,
                    "suite": "jammy",
                    "components": "main",
                    "key": "pool/jammy/amd64/musa-repo-jammy_1.0.0.11-1_all.deb",
                }
            ]
        }
        project.matrix(**keys, include=include, sources=sources, overrides=[{"when": {"sdk": "4"}, "apt": apt}])
        by_apt, by_archives, missing = project("render", "--mirror", "docker.io=mirror.invalid", code=1)["cells"]

    assert missing["status"] == "failed" and "sdk/4.3.5/musa_toolkits_*4.3.5.tar.gz" in missing["error"]["message"]
    assert [check(cell, "toolchain")["detail"][:9] for cell in (by_apt, by_archives)] == ["sdk 5.1.0", "sdk 4.3.6"]
    shown = project("show", by_apt["manifest"])
    assert (shown["system"]["mccl-s5000"], shown["system"]["libmudnn3-musa-5"]) == ("2.3.0-1", "3.3.0.0")
    public = {"app": "1", "mkl": "2024.0.0", "numpy": "1.26.4", "triton": "3.2.0"}
    assert shown["packages"] == public | {"torch": TORCH_MUSA, "torch-musa": TORCH_MUSA}
    assert project("show", by_archives["manifest"])["packages"]["torch"] == "2.9.0+musa.4.3.6"
    script = "readlink /usr/local/musa/lib/libmupti.so.1; cut -d' ' -f2 /patched; "
    script += "python -c 'import triton; print(triton.ORIGIN)'"
    assert engine.run(by_apt["image"], "sh", "-c", script).split() == ["libmupti.so.1.2", "libopenblas.so.0", "vendor"]
    assert engine.run(by_archives["image"], "cat", "/mudnn", "/mccl").split() == ["-i", "yes"]


def test_no_nvidia_package_gets_in(project):
    keys = toy_stack(project) | {"base": SMALL, "packages": ["greedy"]}
    project.wheel("greedy", "1", ["nvidia-x"])
    project.matrix(**keys, axes=AXES, sources={"default": "./wheels", "vendor": "./vendor"})
    error = project.error("lock")
    assert "greedy 1 needs nvidia-x" in error and "the stack forbids nvidia-x" in error


def test_a_vendor_runtime_as_the_engines_default_leaks_nothing_and_stands_in_for_mt(new_project, _engine):
    runtimes = {"mthreads": "MTHREADS_VISIBLE_DEVICES"}
    with PrivateEngine(runtimes=runtimes, **{"default-runtime": "mthreads"}) as engine:
        project = new_project(engine.with_base(SMALL))
        engine.plug_in({"/usr/lib/libmusa.so.1": "driver"}, always=True)
        assert engine.run(SMALL, "cat", "/usr/lib/libmusa.so.1") == "driver"
        project.matrix(stack="musa", packages=[], post_install=["touch /built"])
        project.wheel("numpy", "1.26.4")
        image = project.cell("--runtime=mt", code=1)["image"]
        assert "using 'mthreads' instead" in project.stderr
        listing = engine.docker("run", "--rm", "--runtime=runc", "--network=none", image, "ls", "/usr/lib", "/")
        assert "built" in listing and "libmusa" not in listing
