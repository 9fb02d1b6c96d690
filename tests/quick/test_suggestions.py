"""An unknown name gets a suggestion only if a known name is really close. Otherwise the known names are listed."""

import pytest

from envbuild.checks.kinds import judge
from envbuild.checks.steps import PlanResult
from envbuild.errors import BadInput
from envbuild.model.manifest import CheckDefinition, Inventory, Pins
from envbuild.model.matrix import Matrix
from envbuild.model.names import did_you_mean
from envbuild.stacks import load_stack

NEAR = [
    # Typos.
    ("pakages", "packages"),
    ("packagges", "packages"),
    ("pyhton", "python"),
    ("workdur", "workdir"),
    ("form", "from"),
    ("evn", "env"),
    ("reqiurments", "requirements"),
    ("python3", "python"),
    # Case.
    ("ENV", "env"),
    ("smoke", "SMOKE"),
    # Hyphens and underscores.
    ("post-install", "post_install"),
    ("trainstep", "train-step"),
    ("Entry_Point", "entrypoint"),
    # Plurals.
    ("volume", "volumes"),
    ("envs", "env"),
    ("axis", "axes"),
    ("repository", "repositories"),
    ("pakage", "packages"),
    # Cells.
    ("skd5.2-torch2.9", "sdk5.2-torch2.9"),
]
FAR = [
    ("volumes", "sources"),
    ("resources", "sources"),
    ("services", "sources"),
    ("include", "exclude"),
    ("pre_install", "post_install"),
    ("environment", "entrypoint"),
    ("ports", "post_install"),
    ("args", "axes"),
    ("image", "name"),
    ("cwd", "cmd"),
    ("apk", "apt"),
    ("npu", "cpu"),
    ("musa", "cuda"),
    ("torch_npu", "torch_musa"),
    ("", "env"),
    ("s", "-"),
    # Another version is not a typo.
    ("sdk5.1-torch2.9", "sdk5.2-torch2.9"),
]


@pytest.mark.parametrize(("typed", "known"), NEAR)
def test_a_near_name_is_suggested(typed, known):
    assert did_you_mean(typed, ["other", known]).startswith(f"Did you mean '{known}'?")


@pytest.mark.parametrize(("typed", "known"), FAR)
def test_a_far_name_is_only_listed(typed, known):
    assert did_you_mean(typed, ["zzz", known]) == f"Use one of: {known}, zzz"


def test_the_nearest_of_several_is_suggested():
    assert "'file'?" in did_you_mean("FILE", ["fild", "files", "file"])
    assert "'files'?" in did_you_mean("file", ["fild", "files"])


def test_a_long_list_says_how_much_is_left_out():
    assert did_you_mean("other", [f"cell{number}" for number in range(10, 55)]).endswith("cell49, and 5 more")


def test_an_unknown_key_is_answered_with_the_keys_allowed_in_its_place(problems):
    [(_, at_top)] = problems("stack: cpu\nresources: {}")
    assert at_top.endswith(f"Use one of: {', '.join(sorted(Matrix.model_fields))}")
    [(_, nested)] = problems("stack: cpu\narchives: {file: a.tar, install: make, volumes: /data}")
    assert nested == "unknown key 'archives.volumes'. Use one of: file, from, install, sha256"


def test_axes_recipes_cells_and_stacks_follow_the_same_rule(load, problems):
    [(_, axis)] = problems("stack: musa\naxes: {torch_npu: 2.9}")
    [(_, recipe)] = problems("stack: musa\naxes: {sdk: 5.2}\nsdk_from: online")
    with pytest.raises(BadInput) as cell:
        load("stack: cpu\naxes: {torch: 2.9}").select(["torch2.8"])
    with pytest.raises(BadInput) as stack:
        load_stack("npu")
    for message in (axis, recipe, cell.value.hint, stack.value.hint):
        assert "Use one of: " in message


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("FROM: ubuntu", "Write 'base'"),
        ("copy: {a: /a}", "Write 'files'"),
        ("run: make", "Write 'post_install'"),
        ("ports: [80]", "Write 'expose'"),
        ("working-dir: /work", "Write 'workdir'"),
        ("apt: [git]", "List OS packages under 'system'"),
        ("env: [A=1]", "Write each entry as KEY: VALUE"),
        ("volumes: ['/srv:/data']", "envbuild run -v"),
        ("volumes: ['./srv:/data']", "envbuild run -v"),
        ("packages: ['-r requirements.txt']", "under 'requirements'"),
        ("packages: [requirements.txt]", "under 'requirements'"),
        ("packages: [requirements-dev.txt]", "under 'requirements'"),
    ],
)
def test_what_a_dockerfile_or_compose_file_would_say_is_answered_with_the_matrix_key(problems, text, fix):
    [(_, message)] = problems(f"stack: cpu\n{text}")
    assert fix in message


def test_a_missing_key_is_described(problems):
    [(_, message)] = problems("base: ubuntu")
    assert message == "'stack' is missing. Add it: musa, ascend, cuda, cpu, or the path of a stack file"


def test_a_user_that_the_image_lacks_is_answered_with_how_to_make_one():
    check = CheckDefinition(name="pins", timeout=1, pins=Pins())
    trouble = "The engine said: unable to find user app: no matching entries in passwd file"
    assert "`useradd` in `post_install`" in judge(check, Inventory(), PlanResult({}, trouble=trouble)).remedy
    assert judge(check, Inventory(), PlanResult({}, trouble="It was killed")).remedy is None
