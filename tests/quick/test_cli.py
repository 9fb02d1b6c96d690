import http.server
import json
import subprocess
import sys
import threading

import jsonschema
import pytest
import typer
import yaml

from envbuild import Workspace
from envbuild.buildkit.docker import buildkit_program
from envbuild.cli.main import app
from envbuild.cli.output import format_table
from envbuild.display.text import Table
from envbuild.engine.docker import DockerEngine
from envbuild.errors import Unavailable
from tests.rig.project import ROOT


def test_init_then_check_then_draft_need_no_engine(project):
    project("init", "musa")
    assert "exists" in project.error("init", "musa", code=2)
    assert len(project("check")["buildable"]) == 6
    assert project("check", "--strict", code=1)["error"]["code"] == "unverified"
    drafts = [cell for cell in project("render", "--draft")["cells"] if cell["status"] == "rendered"]
    assert len(drafts) == 6 and not project.home.exists() and not (project.folder / "envbuild.lock").exists()
    assert project("render", code=3)["error"]["code"] == "no-engine"


@pytest.mark.parametrize(
    ("keys", "only", "fails"),
    [
        ("", [], False),
        ("", ["sdk4*"], True),
        ("", ["sdk5.2-*", "sdk4.3.2-torch_musa2.11"], True),
        ("", ["sdk*"], False),
        ("include: {sdk: 4.3.2, torch_musa: 2.11}", [], True),
    ],
)
def test_a_rejected_cell_is_an_error_only_when_it_was_wanted(project, keys, only, fails):
    path = project.write("m.yaml", f"stack: musa\naxes: {{sdk: [4.3.2, 5.2], torch_musa: 2.11}}\n{keys}")
    project("check", path, *(f"--only={glob}" for glob in only), code=int(fails))


def test_json_is_one_document_on_failure_too(project):
    assert project("check", "--nonsense", code=2)["error"]["code"] == "usage"
    project.write("envbuild.yaml", 'stack: cpu\n"\\e[31m": 1')
    assert project("check", code=2)["error"]["problems"][0]["line"] == 2
    assert "\x1b" not in project.stderr and "envbuild.yaml:2" in project.stderr


def test_help_and_check_load_no_engine_code():
    script = (
        "import atexit, sys; from envbuild.cli.main import main; atexit.register(lambda: print(*sys.modules)); main()"
    )
    for arguments in (["--help"], ["check", ROOT / "matrices/musa.yaml"]):
        modules = (
            subprocess.check_output([sys.executable, "-c", script, *arguments], text=True).splitlines()[-1].split()
        )
        assert "envbuild.cli.main" in modules and not {"docker", "requests", "envbuild.engine"} & set(modules)


def test_every_command_has_an_example_and_json():
    for name, command in typer.main.get_command(app).commands.items():
        assert f"envbuild {name}" in command.epilog
        assert any("--json" in option.opts for option in command.params) is (name != "run")


def test_tables_align_chinese_and_show_control_characters_as_text():
    table = Table(("a", "b"), [("中文", "passed"), ("\x1b[2J", "[bold]")])
    assert format_table(table, colour=False).splitlines() == ["A        B", "中文     passed", "\\x1b[2J  [bold]"]


@pytest.mark.parametrize(("kind", "folder"), [("matrix", "matrices"), ("stack", "envbuild/stacks")])
def test_the_schemas_accept_the_shipped_files_as_an_editor_reads_them(kind, folder):
    validator = jsonschema.Draft202012Validator(Workspace().schema(kind).schema)
    for path in (ROOT / folder).glob("*.yaml"):
        validator.validate(json.loads(json.dumps(yaml.safe_load(path.read_text(encoding="utf-8")))))
    assert not validator.is_valid({"stack": "cpu", "pakages": []})


@pytest.mark.parametrize(
    ("answer", "said"),
    [({"Components": [{"Name": "Podman Engine"}]}, "Podman"), ({"ServerVersion": "18.06.1"}, "no BuildKit")],
)
def test_podman_and_old_engines_are_named(answer, said):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"ApiVersion": "1.41"} | answer).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            with pytest.raises(Unavailable, match=said):
                buildkit_program(DockerEngine(f"tcp://127.0.0.1:{server.server_port}"))
        finally:
            server.shutdown()


def test_no_usage_line_has_doubled_brackets_or_dots():
    for name, command in typer.main.get_command(app).commands.items():
        usage = command.get_usage(typer.Context(command, info_name=name))
        assert "[[" not in usage and "...]..." not in usage


def test_a_flag_of_the_users_own_command_is_answered_with_the_two_dashes(project):
    assert "put `--` before it" in project.error("bisect", "a", "b", "python", "-c", "pass", code=2)
    assert "`--`" not in project.error("history", "train:prod", "-c", code=2)


def test_who_types_build_is_sent_to_render(project):
    assert "`envbuild render`" in project.error("build", code=2)
