"""`check` refuses the input that `lock` would."""

import pytest

from tests.rig import packages

ZEROS = "0" * 64


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"packages": ["./absent"]}, "./absent does not exist"),
        ({"packages": ["./wheels"]}, "has no pyproject.toml or setup.py"),
        ({"packages": [{"path": "app", "subdirectory": "python"}]}, "app/python has no pyproject.toml"),
        ({"packages": ["./bad-toml"]}, "pyproject.toml"),
        ({"packages": [{"git": "./absent.git"}]}, "absent.git does not exist"),
        ({"packages": [{"git": "./app"}]}, "./app is not a git repository"),
        (
            {"packages": [{"path": "app", "editable": "/a/b"}, {"git": "https://git.invalid/c", "editable": "/a"}]},
            "/a/b and /a overlap",
        ),
        ({"packages": ["./cut-1-py3-none-any.whl"]}, "is not a valid wheel"),
        ({"packages": ["./cut-1.tar.gz"]}, "cut-1.tar.gz"),
        ({"packages": ["https://example.invalid/latest.whl"]}, "does not have the name of a wheel"),
        ({"packages": ["https://example.invalid/a-1-cp311-cp311-win_amd64.whl"]}, "another Python or platform"),
        (
            {"packages": ["https://example.invalid/a-1-cp310-cp310-linux_x86_64.whl"], "python": "3.11"},
            "another Python",
        ),
        ({"packages": [{"path": "wheels/lib-1-py3-none-any.whl", "hashes": ZEROS}]}, f"its entry says sha256:{ZEROS}"),
        ({"packages": ["lib==1"], "constraints": ["lib>=2"]}, "a constraint needs lib>=2"),
        ({"packages": ["torch==2.7.1"], "axes": {"torch": "2.13.0"}}, "the torch axis needs torch 2.13.0"),
        ({"packages": ["torch>=2,<2.8"], "axes": {"torch": "2.13"}}, "the torch axis needs torch 2.13"),
        ({"constraints": ["torch==2.7.*"], "axes": {"torch": "2.13.0"}}, "a constraint needs torch==2.7.*"),
        ({"system": ["./absent.deb"]}, "./absent.deb does not exist"),
        ({"system": ["git"], "apt": {"repos": [{"url": "./debs", "key": "absent.gpg"}]}}, "absent.gpg does not exist"),
        ({"archives": [{"file": "absent.tar.gz", "install": "true"}]}, "absent.tar.gz does not exist"),
        ({"archives": [{"file": "cut-*", "install": "true"}]}, "matches several files"),
    ],
)
def test_check_names_the_input(project, keys, said):
    project.wheel("lib", "1")
    project.write("app/setup.py", "")
    project.write("bad-toml/pyproject.toml", "[build-system")
    project.write("cut-1-py3-none-any.whl", "PK")
    project.write("cut-1.tar.gz", "<html>")
    project.matrix(**keys)
    assert said in project.error("check")


def test_good_inputs_pass_and_so_does_what_only_the_base_can_judge(project):
    wheel = project.wheel("lib", "1", tag="cp39-cp39-linux_aarch64")
    project.write("app/setup.py", "")
    archive = packages.sdist(project.folder, "tool", "1")
    given = [f"./wheels/{wheel.name}", "./app", f"./{archive.name}", "./absent ; sys_platform == 'win32'"]
    project.matrix(packages=[*given, "torch==2.13.0+cpu"], axes={"torch": "2.13.0"})
    assert project("check")["buildable"] == ["torch2.13.0"]


@pytest.mark.parametrize("limit", [">2.13.1,<2.13.3", "~=2.5", "!=2.13.0", "==2.*", ">=2.13.0.post1", "!=2.7.*"])
def test_a_range_that_some_version_of_the_axis_may_meet_passes(project, limit):
    project.matrix(packages=[f"torch{limit}"], axes={"torch": "2.13"})
    assert project("check")["buildable"] == ["torch2.13"]


def test_a_missing_folder_of_a_source_is_only_a_note_since_lock_may_be_given_another(project):
    project.matrix(sources={"default": "./elsewhere"}, packages=["app"])
    assert "give it --source default=LOCATION" in project.text("check")
    assert "--source" not in project.text("check", "--source", "default=./wheels")


def test_two_repositories_that_the_lock_could_not_tell_apart_are_refused(project):
    project.matrix(packages=["git+https://a.invalid/app", "git+https://b.invalid/app"])
    assert "would both be app in the lock" in project.error("check", code=2)
