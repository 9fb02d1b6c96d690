import pytest

from envbuild.matrix.staleness import cell_request


def test_cells_are_the_product_less_exclude_plus_include_and_scalars_stay_text(load):
    matrix = load("""
stack: cpu
axes: {py: [3.10, 3.1], flag: [no, 010]}
exclude: {py: 3.1, flag: no}
include: [{py: 3.12, flag: on}]
python: "{{ py }}"
env: {FLAG: "{{flag}}", EMPTY: }
""")
    assert [cell.name for cell in matrix.cells] == ["flagno-py3.10", "flag010-py3.10", "flag010-py3.1", "flagon-py3.12"]
    settings = matrix.specs["flag010-py3.10"].settings
    assert (matrix.name, settings.python, settings.env) == ("m", "3.10", {"FLAG": "010", "EMPTY": ""})
    assert [cell.name for cell in load("stack: cpu").cells] == ["default"]


def test_overrides_replace_scalars_merge_mappings_and_add_to_lists(load):
    spec = load("""
stack: cpu
axes: {n: [5.20]}
user: a
cmd: [one]
env: {A: 1, B: 1}
system: [git, libx=1]
packages: [Keep_Me, Some.Thing==1]
checks: [{name: c, run: old}]
overrides:
  - {when: {n: ">=5"}, user: b, cmd: two, env: {B: 2}, system: [libx=2],
     packages: [some-thing==2, new], checks: {name: c, run: new}}
  - {when: {n: 5.2}, user: c}
""").specs["n5.20"]
    settings = spec.settings
    assert (settings.user, settings.cmd, settings.env, settings.system) == (
        "b",
        ["two"],
        {"A": "1", "B": "2"},
        ["git", "libx=2"],
    )
    assert [package.require for package in spec.packages] == ["Keep_Me", "some-thing==2", "new"]
    assert [check.run for check in settings.checks] == ["new"]


def test_the_teams_last_rule_wins_over_the_stacks_worst(load):
    cells = load("""
stack: musa
axes: {sdk: [4.3.2, 5.1, 5.2, 6.0], torch: 2.11, torch_musa: 2.11.0.post1}
rules:
  - {when: {sdk: "<5.2"}, verdict: supported, reason: We patched it}
  - {when: {sdk: 5.1}, verdict: rejected, reason: Not approved}
""").cells
    assert [cell.verdict for cell in cells] == ["supported", "rejected", "supported", "unverified"]
    assert cells[1].reasons[0].as_json() == {"text": "Not approved", "source": "m.yaml:6"}


def test_only_what_a_cell_asks_for_makes_its_lock_stale(load):
    def request(text):
        return cell_request(load(f"stack: cpu\n{text}").specs["default"])

    plain = request("packages: ['a>=1,<2', B_c]\nsystem: [git, curl]")
    rest = "sources: {default: 'https://m.example/simple'}\nchecks: {name: x, run: y}\nenv: {A: b}"
    assert request(f"system: [curl, git]  # why\npackages: [b-C, 'a <2, >=1']\n{rest}") == plain
    for other in ("packages: ['a>=1', b-c]\nsystem: [git, curl]", "packages: ['a>=1,<2', b-c]\nsystem: git"):
        assert request(other) != plain


CLEAN = "# 目录\nstack: musa\naxes:\n  sdk: [5.2]\n  torch_musa: [2.9.0]\nlabels:\n  team: 训练平台\n"


@pytest.mark.parametrize(
    "typed",
    [
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gb18030")),
        CLEAN.replace("\n", " \t\r\n"),
        CLEAN.replace(": ", ":\t"),
        CLEAN.replace("labels", "\ufefflabels"),
        CLEAN.replace("torch_musa", "torch-musa"),
        CLEAN.replace("torch_musa", "Torch_MUSA").replace("musa\n", "MUSA\n"),
        CLEAN.replace("[2.9.0]", "v2.9.0").replace("[5.2]", "\n  -\t'5.2'"),
        "x-old: &old {sdk: 5.1, torch_musa: 2.9.0}\n" + CLEAN.replace("torch_musa: [2.9.0]", "<<: *old"),
        f"---\nformat: 1\n{CLEAN}exclude:\n...\n",
    ],
)
def test_a_matrix_reads_the_same_however_it_was_typed(load, typed):
    assert load(typed).specs == load(CLEAN).specs


@pytest.mark.parametrize("word", ["žák", "größe", "żółć", "папка"])
def test_utf8_that_is_also_valid_gb18030_stays_utf8(load, word):
    assert load(f"stack: cpu\nenv: {{WHO: {word}}}").specs["default"].settings.env == {"WHO": word}


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ("axes：{}", 2, "full-width colon"),
        ("axes:\n  torch: [2.7，2.9]", 3, "full-width comma"),
        ("packages: [a，b]", 2, "full-width comma"),
        ("python: “3.10”", 2, "quotation mark"),
        ("env:\n\u3000A: b", 3, "U+3000"),
        ("env:\n\tA: b", 3, "tab"),
        ("user: a\nuser: b", 3, "duplicate key 'user', first on line 2"),
        ("axes: {torch_x: 1, torch-x: 2}", 2, "two spellings"),
        ("pakages: [a]", 2, "Did you mean 'packages'"),
        ("packages:\n  - a\n  - {require: b, form: c}", 4, "Did you mean 'from'"),
        ("axes:\n  troch: 2.11", 3, "Did you mean 'torch'"),
        ("exclude: {troch: 2}", 2, "unknown axis 'troch'"),
        ("base: 'x:{{ sdk }}'", 2, "unknown axis 'sdk'"),
        ("base: {{ sdk }}", 2, "Quote"),
        ("packages: [torch>=2,<3]", 2, "split at its comma"),
        ("exclude: {torch: '>=2',<3}", 2, "split at its comma"),
        ("exclude:\n  - torch: >=2", 3, "Quote"),
        ("exclude:\n  - torch: !=2", 3, "Quote"),
        ("axes: {torch: '>=2'}", 2, "one exact value"),
        ("format: 2\nnew_key: 1", 2, "Upgrade envbuild"),
        ("sources: {default: 'https://u:s3cret@m.example/simple'}", 2, "netrc"),
        ("packages: ['https://[m.example/a.tar.gz']", 2, "not an http, https or file URL"),
        ("packages: ['https://m.example：8080/a.tar.gz']", 2, "full-width colon"),
        ("packages: [{require: a, from: nowhere}]", 2, "no source 'nowhere'"),
        ("user: a\nrequirements: [absent.txt]", 3, "absent.txt does not exist"),
        ("checks: {name: matmul, run: 'echo ok'}", 2, "envbuild's own"),
        ("<<<<<<< ours\nuser: a", 2, "merge conflict"),
        ("user: a\n---\nuser: b", 4, "second YAML document"),
        ('env: {A: "a\\nRUN b"}', 2, "line break"),
        ("system: ['git; rm -rf /']", 2, "not an OS package"),
        ("system: ['-oDebug=1']", 2, "not an OS package"),
        ("base: --privileged", 2, "not an image reference"),
        ("user: 'a b'", 2, "not a user"),
        ("axes: {torch: '{{ torch }}'}", 2, "not an axis value"),
        ("name:\u00a0train", 2, "no-break space"),
        ("```", 2, "Markdown"),
        ("name: Train", 2, "lower-case"),
        ("x-a: &a [*a]", 2, "no finished anchor"),
        ("x-a: " + "[" * 5000, 2, "nesting"),
        ("x-0: &a0 [1,2]\n" + "".join(f"x-{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)), 7, "aliases"),
        (
            "axes: {"
            + ", ".join(f"a{n}: [1,2,3,4,5,6,7,8]" for n in range(9))
            + "}\nexclude: {"
            + ", ".join(f"a{n}: 9" for n in range(9))
            + "}",
            2,
            "20,000 cells",
        ),
        ("requirements: " + "x" * 300, 2, "too long"),
        ("# " + "x" * (1 << 20), 1, "over 1 MiB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_ambiguous_names_its_line_cause_and_fix(problems, text, line, said):
    (found_line, message), *_ = problems(f"stack: cpu\n{text}")
    assert (found_line, said in message, "s3cret" in message) == (line, True, False), message


def test_all_problems_come_at_once(problems):
    text = "stack: cpu\npakages: [a]\nuser：a\naxes: {troch: 2}\nenv: {A: 1, A: 2}\npython: three"
    assert [line for line, _ in problems(text)] == [2, 3, 4, 5, 6]


@pytest.mark.parametrize("unit", ["[", "-", "\r", "${", "a"])
def test_a_huge_line_gets_a_short_answer(problems, unit):
    found = problems(f"stack: cpu\n{unit * 300_000}x]")
    assert 0 < max(len(message) for _, message in found) < 1000


def test_requirements_files_as_pip_reads_them(load):
    main = f"""# 依赖
-r more.txt
-c limits.txt
a[x,y] >= 1 ; python_version >= "3.8"  # why
b==2 \\
    --hash=sha256:{"a" * 64} \\
    --hash=sha256:{"B" * 64}
numpy==2.3
"""
    text = "stack: musa\nbase: b\nrequirements: [{file: main.txt, from: vendor}]"
    spec = load(text, main=main.replace("\n", "\r\n").encode("utf-16"), more="c\n", limits="d<3").specs["default"]
    assert [package.require for package in spec.packages] == [
        "c",
        'a[x,y] >= 1 ; python_version >= "3.8"',
        "b==2",
        "numpy==2.3",
    ]
    assert (spec.packages[2].hashes, spec.packages[0].source, spec.constraints) == (
        ["a" * 64, "b" * 64],
        "vendor",
        ["d<3"],
    )


def test_what_a_requirements_file_may_not_hold(problems):
    lines = "a\n-i ftp://u:secret@m.example/simple\n--no-deps\nb＝＝1\n-r main.txt\nc --hash=md5:00"
    found = dict(problems("stack: cpu\nrequirements: main.txt", main=lines))
    assert sorted(found) == [2, 3, 4, 5, 6]
    assert "'ftp://m.example/simple' is not an http, https or file URL" in found[2]
    assert "deps: false" in found[3]


def test_a_team_extends_a_shipped_stack_in_a_few_lines(load):
    ours = """
extends: musa
rules: {when: {sdk: 5.3}, verdict: supported, reason: We ran it}
recipes: {name: image, when: {sdk: 5.3}, base: "registry.example.com/musa:{{ sdk.full }}"}
"""
    matrix = load("stack: ours.txt\naxes: {sdk: [4.3.2, 5.3], torch: 2.11, torch_musa: 2.11.0.post1}", ours=ours)
    assert [cell.verdict for cell in matrix.cells] == ["rejected", "supported"]
    (spec,) = matrix.specs.values()
    assert (spec.settings.base, spec.stack.run.runtimes) == ("registry.example.com/musa:5.3.0", ["mt", "mthreads"])
