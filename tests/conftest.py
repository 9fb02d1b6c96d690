import os
from pathlib import Path

import pytest

from tests.rig.forks import Forks
from tests.rig.project import Project, users_variables

# Each file gives the fixtures of one kind of runner.
pytest_plugins = [f"tests.rig.sites.{path.stem}" for path in sorted(Path(__file__).parent.glob("rig/sites/[a-z]*.py"))]
pytest_plugins += ["tests.rig.upgrades"]


@pytest.fixture(scope="session", autouse=True)
def _forks():
    with Forks(users_variables(os.environ)) as Project.forks:
        yield
