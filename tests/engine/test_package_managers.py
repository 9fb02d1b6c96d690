"""What every OS package manager must do, with the real apt and the real dnf."""

import base64
import contextlib
import json
import shutil

import pytest

from tests.rig import packages, rpms
from tests.rig.engine import BASE
from tests.rig.servers import certificate, serve


class Apt:
    name, suffix, release = "apt", ".deb", ""
    other = "dnf"

    def base(self, engine):
        if not engine.inspect("rig/apt:1"):
            engine.derive("rig/apt:1", "RUN rm /etc/apt/sources.list", base=BASE)
        return "rig/apt:1"

    def package(self, folder, name, version, needs=None, recommends=None):
        control = (f"Depends: {needs}\n" if needs else "") + (f"Recommends: {recommends}" if recommends else "")
        return packages.deb(folder / "pool", name, version, control=control)

    def publish(self, folder):
        return packages.sign_repository(folder)

    def repository(self, url, **keys):
        return {"url": url, "suite": "jammy", "components": ["main"], **keys}

    def distributions_own(self, mirror_list):
        return {"/etc/apt/sources.list": "deb [trusted=yes] http://archive.ubuntu.com/ubuntu jammy main\n"}


class Dnf:
    name, suffix, release = "dnf", ".rpm", "-1"
    other = "apt"

    def base(self, engine):
        return rpms.with_base(engine)

    def package(self, folder, name, version, needs=None, recommends=None):
        return rpms.rpm(folder, name, version, requires=filter(None, [needs]), recommends=filter(None, [recommends]))

    def publish(self, folder):
        return rpms.sign_repository(folder)

    def repository(self, url, **keys):
        return {"url": url, **keys}

    def distributions_own(self, mirror_list):
        lines = ["[OS]", "name=OS", "baseurl=http://repo.openeuler.org/", f"metalink={mirror_list}", "gpgcheck=0"]
        return {"/etc/yum.repos.d/openEuler.repo": "\n".join(lines) + "\n"}


KINDS = {"apt": Apt(), "dnf": Dnf()}


@pytest.fixture(params=KINDS)
def kind(request):
    return KINDS[request.param]


def locked(project):
    return {package["name"]: package["version"] for package in project.lock()["foundation"]["system"]}


@contextlib.contextmanager
def serve_with_logins(folder, logins, tls):
    """Each path takes its own login and no other. None stands for no login at all."""
    with serve(folder, tls=tls) as server:

        class Handler(server.RequestHandlerClass):
            def do_GET(self):
                login = logins[max((path for path in logins if self.path.startswith(f"/{path}/")), key=len)]
                if self.headers.get("Authorization") == (
                    login and f"Basic {base64.b64encode(login.encode()).decode()}"
                ):
                    return super().do_GET()
                return self._head(401, 0)

        server.RequestHandlerClass = Handler
        yield server.url


def test_packages_are_locked_by_hash_installed_offline_and_inventoried(project, engine, kind):
    folder = project.folder / "repository"
    kind.package(folder, "libtoy", "1.0")
    kind.package(folder, "nicety", "1.0")
    for version in ("1.0", "2.0"):
        kind.package(folder, "toy", version, needs="libtoy", recommends="nicety")
    (project.folder / "key").write_bytes(kind.publish(folder))
    with serve(folder) as server:
        keys = {"base": kind.base(engine), kind.name: {"repos": kind.repository(server.url, key="key")}}
        project.matrix(**keys, system=["toy=1.0"], user="1000")
        old = project.cell()
        assert locked(project) == {"libtoy": f"1.0{kind.release}", "toy": f"1.0{kind.release}"}

        # A new home gets the same files again, though the repository has a newer toy.
        shutil.move(project.home, project.folder / "first-home")
        project("lock", "--locked")
        shutil.rmtree(project.home)
        shutil.move(project.folder / "first-home", project.home)
        project.matrix(**keys, system=["toy=2*"], user="1000")
        project("lock")
    new = project.cell("--locked", "--offline")

    for image in (new["image"], engine.build_by_hand(new, f"{project.name}:by-hand")):
        assert engine.run(image, "cat", "/usr/share/toy/version", "/usr/share/libtoy/version") == "2.01.0"
    change = {"kind": "system", "name": "toy", "old": f"1.0{kind.release}", "new": f"2.0{kind.release}"}
    assert change in project("diff", old["manifest"], new["manifest"])["changes"]
    bom = json.loads(project.text("show", new["manifest"], "--format=cyclonedx"))
    (purl,) = [one["purl"] for one in bom["components"] if one["name"] == "toy" and "purl" in one]
    assert purl.startswith(f"pkg:{kind.suffix[1:]}/") and purl.endswith(f"/toy@2.0{kind.release}")


def test_pins_outlive_their_repository_and_signatures_are_never_waived(project, engine, kind):
    folder = project.folder / "repository"
    kind.package(folder, "libtoy", "1:1.0~a")
    old = kind.package(folder, "toy", "1.0", needs="libtoy")
    (project.folder / "key").write_bytes(kind.publish(folder))
    keys = {"base": kind.base(engine), kind.name: {"repos": kind.repository("./repository", key="key")}}
    project.matrix(**keys, system=["toy"])
    project("lock")
    before = project.lock()["foundation"]["system"]

    old.unlink()
    kind.package(folder, "toy", "2.0")
    kind.package(folder, "extra", "1.0", needs="libtoy")
    new_key = kind.publish(folder)
    project.matrix(**keys, system=["toy", "extra"])
    error = project("lock", code=1)["error"]
    assert error["code"] == kind.name and ("not signed" in error["message"] or "Public key" in error["message"])
    (project.folder / "key").write_bytes(new_key)
    project("lock")
    assert [package for package in project.lock()["foundation"]["system"] if package["name"] != "extra"] == before
    assert "extra" in locked(project)


def test_a_replaced_file_is_refused_and_so_is_an_unknown_name(project, engine, kind):
    folder = project.folder / "repository"
    kind.package(folder, "toy", "1.0")
    kind.publish(folder)
    keys = {"base": kind.base(engine), kind.name: {"repos": kind.repository("./repository", trusted=True)}}
    project.matrix(**keys, system=["toy"])
    project("lock")
    kind.package(folder, "toy", "1.0", recommends="other")
    kind.publish(folder)
    shutil.rmtree(project.home)
    assert project("lock", "--locked", code=1)["error"]["code"] == "hash-mismatch"
    project.matrix(**keys, system=["toy", "no-such-thing"])
    assert "no-such-thing" in project.error("lock")


def test_a_local_file_gets_what_it_needs_and_makes_the_lock_stale_when_it_changes(project, engine, kind):
    folder = project.folder / "repository"
    kind.package(folder, "needed", "1")
    kind.publish(folder)
    local = kind.package(project.folder, "local", "1", needs="needed").relative_to(project.folder)
    keys = {"base": kind.base(engine), kind.name: {"repos": kind.repository("./repository", trusted=True)}}
    project.matrix(**keys, system=[f"./{local}"])
    error = project("lock", "--offline", code=3)["error"]
    assert error["code"] == "offline" and "needed" in error["message"]
    assert engine.run(project.cell()["image"], "cat", "/usr/share/local/version", "/usr/share/needed/version") == "11"

    kind.package(project.folder, "local", "1")
    assert f"{local} has changed" in project.error("lock", "--locked")
    foreign = KINDS[kind.other].package(project.folder, "foreign", "1")
    project.matrix(**keys, system=[str(foreign)])
    assert f"The base has {kind.name}, which cannot install {foreign.name}" in project.error("lock")


def test_two_repositories_on_one_host_get_their_own_logins(project, engine, kind, tmp_path):
    root, tls = project.folder / "served", certificate(tmp_path)
    logins = {"team": "ann:s3cret$1", "team-b": "bob:s3cret#2", "team/public": None}
    for number, path in enumerate(logins):
        kind.package(tmp_path / str(number), f"toy{number}", "1")
        kind.publish(tmp_path / str(number))
        shutil.copytree(tmp_path / str(number), root / path)
    project.env |= {"ENVBUILD_SOURCE_R0_USERNAME": "ann", "ENVBUILD_SOURCE_R0_PASSWORD": "s3cret$1"}
    project.env |= {"ENVBUILD_SOURCE_R1_USERNAME": "bob", "ENVBUILD_SOURCE_R1_PASSWORD": "s3cret#2"}
    project.env["REQUESTS_CA_BUNDLE"] = str(tls[0])
    with serve_with_logins(root, logins, tls) as url:
        repos = [kind.repository(f"{url}/{path}", name=f"r{n}", trusted=True) for n, path in enumerate(logins)]
        project.matrix(base=kind.base(engine), system=["toy0", "toy1", "toy2"], **{kind.name: {"repos": repos}})
        project("lock")
    assert list(locked(project)) == ["toy0", "toy1", "toy2"]
    assert [path for path in project.folder.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()] == []


def test_a_mirror_replaces_the_distributions_archive_in_a_lock_and_in_a_draft(project, engine, kind):
    folder, more = project.folder / "mirror", project.folder / "more"
    kind.package(folder, "toy", "1")
    kind.package(folder, "toy", "2")
    kind.publish(folder)
    project.env |= {"ENVBUILD_SOURCE_MIRROR_USERNAME": "ann", "ENVBUILD_SOURCE_MIRROR_PASSWORD": "s3cret"}
    with serve(folder, login="ann:s3cret") as server:
        # Should the mirror not take effect, a request for the real archive ends at this server.
        proxies = {"http_proxy": server.url, "no_proxy": "127.0.0.1"}
        project.env |= proxies
        files = kind.distributions_own(f"{server.url}/no-such-list")
        base = engine.derive(f"rig/own-archive-{kind.name}:1", base=kind.base(engine), files=files)
        project.matrix(base=base, system=["toy=1"], **{kind.name: {"mirror": server.url}})
        project("lock")
        assert locked(project) == {"toy": f"1{kind.release}"}

        server.login = None
        local = kind.package(more, "local", "1").relative_to(project.folder)
        project.matrix(base=base, system=["toy=1", f"./{local}"], **{kind.name: {"mirror": server.url}})
        image = build_draft(project, "--network=host", *(f"--build-arg={name}={url}" for name, url in proxies.items()))
    assert engine.run(image, "cat", "/usr/share/toy/version", "/usr/share/local/version") == "11"


def test_a_draft_finds_the_manager_of_a_base_whose_name_does_not_tell(project, engine, kind):
    folder = project.folder / "repository"
    kind.package(folder, "toy", "1")
    kind.package(folder, "toy", "2")
    kind.publish(folder)
    with serve(folder) as server:
        files = {
            "/etc/apt/sources.list": f"deb [trusted=yes] {server.url} jammy main\n",
            "/etc/yum.repos.d/toy.repo": f"[toy]\nname=toy\nbaseurl={server.url}\ngpgcheck=0\n",
        }
        project.matrix(base=engine.derive("rig/unnamed:1", base=kind.base(engine), files=files), system=["toy=1"])
        image = build_draft(project, "--network=host")
    assert engine.run(image, "cat", "/usr/share/toy/version") == "1"


def build_draft(project, *options):
    """Its first stage."""
    cell, tag = project.cell("--draft"), f"{project.name}:draft"
    project.engine.docker(
        "build", *options, "--target=foundation", "-t", tag, "-f", cell["dockerfile"], cell["context"]
    )
    return tag


def test_a_base_with_only_yum_locks_and_a_draft_uses_a_signed_repository(project, engine):
    folder = project.folder / "repository"
    rpms.rpm(folder, "Toy_Tools", "1.0^git1", {"/usr/bin/toy": "#!/bin/sh\necho toy"})
    (project.folder / "key").write_bytes(rpms.sign_repository(folder))
    base = engine.derive("rig/yum:1", "RUN mv /usr/bin/dnf /usr/bin/yum", base=rpms.with_base(engine))
    project.matrix(base=base, system=["Toy_Tools"], dnf={"repos": {"url": "./repository", "key": "key"}})
    assert engine.run(build_draft(project, "--network=none"), "toy") == "toy"
    assert engine.run(project.cell()["image"], "toy") == "toy"


def test_a_base_with_no_package_manager_must_have_the_packages_already(project, engine):
    project.matrix(system=["dash", "no-such-tool", "bash=0.1"])
    error = project("lock", code=1)["error"]
    assert error["code"] == "no-apt"
    assert "lacks these OS packages: no-such-tool, bash=0.1." in error["message"]
    assert "Set `base`" in error["hint"] and "`system`" in error["hint"]

    project.matrix(system=["dash"])
    project("lock")
    assert not project.lock()["foundation"].get("system")


def test_dnf_finds_a_python_that_the_base_lacks_by_its_file(project, engine):
    older = '#!/bin/sh\nexec /usr/bin/python3 "$@"'
    rpms.rpm(project.folder / "repository", "python39", "3.9", {"/usr/bin/python3.9": older})
    rpms.index(project.folder / "repository")
    project.matrix(base=rpms.with_base(engine), python="3.9", dnf={"repos": {"url": "./repository", "trusted": True}})
    # The toy is no Python 3.9, so the lock gets as far as installing it and asking for its version.
    assert "The foundation has no Python 3.9" in project.error("lock")
    assert "python39-3.9-1.noarch.rpm" in next(project.home.rglob("build.log")).read_text()


def test_a_repository_that_the_base_has_in_a_sources_file_is_replaced_by_the_matrixs(project, engine):
    folder = project.folder / "repository"
    packages.deb(folder / "pool", "toy", "1")
    (project.folder / "key").write_bytes(packages.sign_repository(folder))
    with serve(folder) as server:
        stanza = f"Types: deb deb-src\nURIs: {server.url}/\nSuites: jammy\nComponents: main\nSigned-By: /old.gpg\n"
        files = {"/etc/apt/sources.list.d/vendor.sources": stanza}
        base = engine.derive("rig/deb822:1", base=Apt().base(engine), files=files)
        project.matrix(base=base, system=["toy"], apt={"repos": Apt().repository(server.url, key="key")})
        project("lock")
    assert locked(project) == {"toy": "1"}
