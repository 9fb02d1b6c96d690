"""Passwords and tokens in URLs reach their server, and nothing else."""

from urllib.parse import quote

import pytest

from envbuild.errors import BadInput, EnvbuildError
from envbuild.model.trust import Keys
from tests.rig.engine import free_port
from tests.rig.resolving import Transcript, pins, resolve
from tests.rig.servers import serve, stalling

pytestmark = pytest.mark.usefixtures("environment")

PASSWORDS = ["s3cret s3cret", "s3cret/s3cret", "123/s3cret", "s3cret密码，", "s3cret@s3cret", "s3cret?#:[s3cret"]


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr("envbuild.downloads.downloader._PAUSES", (0,))


def failure(project, **options):
    """All that the user is told."""
    progress = Transcript()
    with pytest.raises(EnvbuildError) as caught:
        resolve(project, progress=progress, **options)
    return "\n".join([*progress.lines, str(caught.value.as_json())])


@pytest.mark.parametrize("password", PASSWORDS)
@pytest.mark.parametrize("written", [str, lambda text: quote(text, safe="")], ids=["plain", "quoted"])
def test_a_password_in_a_source_reaches_its_server_and_no_message(project, password, written):
    project.wheel("app", "1")
    with serve(project.wheels, login=f"user:{password}") as index:
        sources = {"default": index.url.replace("//", f"//user:{written(password)}@") + "/simple"}
        project.matrix(packages=["app"])
        assert pins(resolve(project, sources=sources)) == {"app": "1"}
        project.matrix(packages=["absent"])
        said = failure(project, sources=sources)
    said += failure(project, sources=sources)
    assert f"({index.url}/simple) has no absent" in said and "Connection refused" in said and "s3cret" not in said


@pytest.mark.parametrize("way", ["option", "matrix", "pip"])
def test_a_token_in_a_query_reaches_its_server_and_no_message(project, environment, way):
    project.wheel("app", "1")
    with serve(project.wheels, query="token=s3cret") as index:
        url = f"{index.url}/simple?token=s3cret"
        options = {"sources": {"default": url}} if way == "option" else {}
        written = {"default": url} if way == "matrix" else None
        if way == "pip":
            environment(PIP_NO_INDEX="", PIP_INDEX_URL=url)
        project.matrix(sources=written, packages=["app"])
        resolution = resolve(project, **options)
        project.matrix(sources=written, packages=["absent"])
        said = failure(project, **options)
    said += failure(project, **options)
    assert pins(resolution) == {"app": "1"}
    assert "Connection refused" in said and "s3cret" not in said + str(resolution)


def test_a_signed_link_of_an_index_is_fetched_whole_and_shown_without_its_signature(project):
    page = b'<a href="/app-1-py3-none-any.whl?signature=s3cret">'
    answers = {"/app/": b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(page), page)}
    answers["?signature=s3cret"] = b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n"
    with stalling(answers) as index:
        project.matrix(sources={"default": f"http://{index.host}/simple"}, packages=["app"])
        said = failure(project)
    assert "app-1-py3-none-any.whl: 502 Bad Gateway" in said and "s3cret" not in said


def test_a_sources_secrets_are_not_sent_to_another_host(project):
    project.wheel("app", "1")
    with serve(project.wheels) as files:
        page = f'<a href="{files.url}/app-1-py3-none-any.whl">'.encode()
        with stalling({"s3cret": b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(page), page)}) as index:
            project.matrix(packages=["app"])
            resolve(project, sources={"default": f"http://{index.host}/simple?token=s3cret"})
    assert (index.requests, files.requests) == (["/simple/app/?token=s3cret"], ["/app-1-py3-none-any.whl"])


@pytest.mark.parametrize("password", PASSWORDS)
def test_a_proxys_password_reaches_no_message(project, environment, password):
    environment(http_proxy=f"http://user:{password}@127.0.0.1:{free_port()}")
    project.matrix(sources={"default": f"http://127.0.0.1:{free_port()}/simple"}, packages=["app"])
    said = failure(project)
    assert "the proxy" in said and "s3cret" not in said


def test_a_proxys_password_reaches_no_message_of_another_client(project):
    project.env = {name: value for name, value in project.env.items() if not name.lower().endswith("_proxy")}
    project.env["DOCKER_HOST"] = f"tcp://127.0.0.1:{free_port()}"
    project.env["HTTP_PROXY"] = f"http://user:s3cret/s3cret@127.0.0.1:{free_port()}"
    project.matrix()
    assert "proxy" in project.error("render", code=3) and "s3cret" not in project.stdout + project.stderr


def test_a_password_with_a_space_stays_whole_in_pips_list_of_indexes(project, environment):
    project.wheel("app", "1")
    with serve(project.wheels, login="user:s3cret s3cret") as index, serve(project.folder) as empty:
        private = index.url.replace("//", "//user:s3cret s3cret@")
        extra = f"{empty.url}/simple {private}/simple"
        environment(PIP_NO_INDEX="", PIP_INDEX_URL=f"{empty.url}/simple", PIP_EXTRA_INDEX_URL=extra)
        project.matrix(sources=None, packages=["app"])
        assert pins(resolve(project)) == {"app": "1"}


def test_a_damaged_pip_file_is_named_and_not_quoted(project, environment):
    path = project.write("pip.conf", "# 镜像\nindex-url = http://user:s3cret@127.0.0.1/simple\n")
    path.write_bytes(path.read_text(encoding="utf-8").encode("gb18030"))
    environment(PIP_CONFIG_FILE=str(path))
    project.matrix(sources=None, packages=["app"])
    with pytest.raises(BadInput, match=r"pip\.conf") as caught:
        resolve(project)
    assert "s3cret" not in str(caught.value.as_json())


@pytest.mark.parametrize("password", PASSWORDS)
@pytest.mark.parametrize("host", ["m.example", "nexus", "10.0.0.1:8081"])
@pytest.mark.parametrize("key", ["sources: {default: 'URL'}", "archives: {file: 'URL', install: x}"])
def test_a_matrix_may_hold_no_password(problems, key, host, password):
    ((line, message),) = problems("stack: cpu\n" + key.replace("URL", f"https://user:{password}@{host}/simple"))
    assert (line, "netrc" in message, "s3cret" in message) == (2, True, False)


@pytest.mark.parametrize("url", ["https://m.example/feed@Release/simple", "http://m.example:8080/feed@Release/simple"])
def test_an_at_sign_in_a_path_is_no_password(load, url):
    assert load(f"stack: cpu\nsources: {{default: '{url}'}}").specs["default"].settings.sources["default"] == url


@pytest.mark.parametrize("url", ["https://user:s3cret/s3cret@m.example/x", "https://m.example/x?token=s3cret"])
@pytest.mark.parametrize(
    ("text", "listed"),
    [
        ("packages: ['app @ svn+URL']", ""),
        ("packages: [{git: 'x URL'}]", ""),
        ("sources: 'URL'", ""),
        ("sources: {default: ['URL']}", ""),
        ("base: 'URL'", ""),
        ("apt: {mirror: 'URL x'}", ""),
        ("files: {'URL': /x}", ""),
        ("requirements: 'URL'", ""),
        ("requirements: listed.txt", "app URL"),
        ("requirements: listed.txt", "--index-urls URL"),
        ("requirements: listed.txt", "-r URL"),
    ],
)
def test_a_url_in_the_wrong_place_is_quoted_without_its_secrets(problems, text, listed, url):
    found = problems("stack: cpu\n" + text.replace("URL", url), listed=listed.replace("URL", url))
    assert "s3cret" not in str(found)


@pytest.mark.parametrize(
    "arguments",
    [
        ["lock", "--mirror", "docker.io=user:s3cret@127.0.0.1:1"],
        ["lock", "--mirror", "docker.io=https://user:s3cret s3cret@127.0.0.1:1"],
        ["render", "--push", "user:s3cret@127.0.0.1:1/train"],
        ["lock", "envbuild.yaml", "default=https://127.0.0.1:1/simple?token=s3cret"],
    ],
)
def test_a_secret_in_a_wrong_argument_is_not_repeated(project, arguments):
    project.matrix()
    project(*arguments, code=2)
    assert "s3cret" not in project.stdout + project.stderr


def test_a_draft_holds_no_secret_of_a_source(project):
    keys = {"archives": {"file": "sdk.tar", "install": "true", "from": "default"}, "system": ["git"]}
    project.matrix(packages=["app"], apt={"repos": {"url": "./debs", "name": "default"}}, **keys)
    cell = project.cell("--draft", "--source", "default=https://user:s3cret/x@m.example/files?token=s3cret")
    text = (project.folder / cell["dockerfile"]).read_text()
    assert "https://m.example/files/sdk.tar" in text and "s3cret" not in text


def test_a_signing_keys_password_is_not_in_its_repr():
    """A program that uses envbuild may log a traceback with each frame's variables."""
    shown = repr(Keys(sign="cosign.key", password="s3cret"))
    assert "cosign.key" in shown and "s3cret" not in shown
