"""Proxies and pip's settings reach each client, and the process keeps none of them."""

import os
import warnings

import pytest

from envbuild.errors import Unavailable
from envbuild.git.program import Git
from envbuild.model.names import ImageName
from envbuild.places.repository import Repository
from envbuild.progress import Progress
from envbuild.runners.kubernetes.address import connect
from tests.quick.test_resolver import answer
from tests.rig.engine import free_port
from tests.rig.resolving import pins, resolve
from tests.rig.servers import certificate, serve, stalling

pytestmark = pytest.mark.usefixtures("environment")

# No URL parser finds the host behind this login, unless it is percent-encoded.
LOGIN = "user:s3cret/[s3cret"


def test_a_proxy_with_an_unquoted_password_carries_the_requests(project, environment):
    wheel = project.wheel("app", "1")
    answers = {"/simple/app/": answer(f'<a href="/{wheel.name}">'.encode()), wheel.name: answer(wheel.read_bytes())}
    with stalling(answers) as proxy:
        environment(http_proxy=f"http://{LOGIN}@{proxy.host}")
        project.matrix(sources={"default": f"http://127.0.0.1:{free_port()}/simple"}, packages=["app"])
        assert pins(resolve(project)) == {"app": "1"}
    assert os.environ["http_proxy"] == f"http://{LOGIN}@{proxy.host}"


@pytest.mark.parametrize("variable", ["http_proxy", "PIP_PROXY"])
def test_a_redirect_from_a_direct_host_goes_through_the_proxy(project, environment, variable):
    wheel = project.wheel("app", "1")
    elsewhere = f"http://localhost:{free_port()}/{wheel.name}"
    redirect = f"HTTP/1.1 302 Found\r\nLocation: {elsewhere}\r\nContent-Length: 0\r\n\r\n".encode()
    answers = {"/simple/app/": answer(f'<a href="/{wheel.name}">'.encode()), wheel.name: redirect}
    with stalling(answers) as index, stalling({wheel.name: answer(wheel.read_bytes())}) as proxy:
        environment(**{variable: f"http://user:s3cret，s3cret／@{proxy.host}"}, no_proxy="127.0.0.1")
        project.matrix(sources={"default": f"http://{index.host}/simple"}, packages=["app"])
        assert pins(resolve(project)) == {"app": "1"}
    assert proxy.requests == [elsewhere]


def test_git_gets_the_proxy_with_its_login_quoted(environment, tmp_path):
    environment(https_proxy=f"http://{LOGIN}@127.0.0.1:3128")
    proxy = Git(tmp_path).run("-c", "alias.proxy=!printenv https_proxy", "proxy")
    assert proxy == "http://user:s3cret%2F%5Bs3cret@127.0.0.1:3128"


def test_a_registry_is_reached_through_a_proxy_with_an_unquoted_password(environment):
    registry = f"127.0.0.1:{free_port()}"
    with stalling({registry: b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n"}) as proxy:
        environment(https_proxy=f"http://{LOGIN}@{proxy.host}")
        with pytest.raises(Unavailable) as caught:
            Repository(ImageName.parse(f"{registry}/train"), Progress()).tags()
    assert proxy.requests[0] == registry and "s3cret" not in caught.value.message


def test_a_cluster_is_reached_through_a_proxy_with_an_unquoted_password(project, environment):
    server = f"http://127.0.0.1:{free_port()}"
    kubeconfig = f"""
        current-context: test
        contexts: [{{name: test, context: {{cluster: test}}}}]
        clusters: [{{name: test, cluster: {{server: "{server}"}}}}]
    """
    with stalling({"/version?": answer(b"{}")}) as proxy:
        environment(http_proxy=f"http://{LOGIN}@{proxy.host}", KUBECONFIG=str(project.write("config", kubeconfig)))
        connect("kubernetes://", Progress()).api.get("version")
    assert proxy.requests == [f"{server}/version?"]


def test_a_trusted_host_gives_no_warning_and_leaves_the_filters_alone(project, environment, tmp_path):
    project.wheel("app", "1")
    with serve(project.wheels, tls=certificate(tmp_path)) as index, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        filters = list(warnings.filters)
        environment(PIP_TRUSTED_HOST="127.0.0.1")
        project.matrix(sources={"default": f"{index.url}/simple"}, packages=["app"])
        assert pins(resolve(project)) == {"app": "1"}
        assert warnings.filters == filters
    assert [warning for warning in caught if "Unverified" in str(warning.message)] == []


def test_a_redirect_from_a_trusted_host_is_still_verified(project, environment, tmp_path):
    project.wheel("app", "1")
    tls = certificate(tmp_path)
    with serve(project.wheels, tls=tls) as trusted, serve(project.wheels, tls=tls) as other:
        trusted.moved_to = other.url
        environment(PIP_TRUSTED_HOST=trusted.url.removeprefix("https://"))
        project.matrix(sources={"default": f"{trusted.url}/simple"}, packages=["app"])
        with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
            resolve(project)
    assert trusted.requests and not other.requests


def test_a_redirect_to_a_trusted_host_is_not_verified(project, environment, tmp_path):
    project.wheel("app", "1")
    with serve(project.wheels) as index, serve(project.wheels, tls=certificate(tmp_path)) as trusted:
        index.moved_to = trusted.url
        environment(PIP_TRUSTED_HOST=trusted.url.removeprefix("https://"))
        project.matrix(sources={"default": f"{index.url}/simple"}, packages=["app"])
        assert pins(resolve(project)) == {"app": "1"}


def test_an_edit_of_pips_settings_counts_in_the_next_lock_of_the_same_process(project, environment, tmp_path):
    project.wheel("app", "1")
    project.matrix(sources=None, packages=["app"])
    settings = project.write("pip.conf", f"[global]\nfind-links = {project.wheels}\n")
    environment(PIP_CONFIG_FILE=str(settings))
    assert pins(resolve(project)) == {"app": "1"}

    (tmp_path / "newer").mkdir()
    newer = project.wheel("app", "2")
    newer.rename(tmp_path / "newer" / newer.name)
    settings.write_text(f"[global]\nfind-links = {tmp_path / 'newer'}\n")
    assert pins(resolve(project)) == {"app": "2"}
