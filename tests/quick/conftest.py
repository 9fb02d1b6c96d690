import pytest

from envbuild.errors import InvalidFile
from envbuild.matrix.load import load_matrix
from tests.rig.project import Project
from tests.rig.resolving import set_pip_and_proxies


@pytest.fixture
def project(tmp_path):
    """With no engine in reach."""
    return Project(tmp_path / "project")


@pytest.fixture
def load(tmp_path):
    def load(text, **files):
        for name, content in {"m.yaml": text, **{f"{name}.txt": data for name, data in files.items()}}.items():
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_matrix(tmp_path / "m.yaml")

    return load


@pytest.fixture
def problems(load):
    """Line number and message of each problem in the files."""

    def problems(text, **files):
        with pytest.raises(InvalidFile) as caught:
            load(text, **files)
        return [(problem.line, f"{problem.cause}. {problem.fix}") for problem in caught.value.problems]

    return problems


@pytest.fixture
def environment(monkeypatch):
    """Sets variables for this process. Until then, it has no index and no proxy."""
    set_pip_and_proxies(monkeypatch)
    return lambda **variables: set_pip_and_proxies(monkeypatch, **variables)
