"""One store for the homes that build real torch, so that each wheel is compiled and made a layer once."""

from envbuild.home.database import Database


class SharedStore:
    """Each home keeps its own manifests, evidence and releases. Not for a test that runs `gc` or damages a file."""

    def __init__(self, folder):
        self._store, self._homes = folder / "store", folder / "homes"
        self._store.mkdir()

    def join(self, project):
        """Gives the project a new home, which outlives it."""
        others = list(self._homes.glob("*/state.db"))
        project.home = self._homes / str(len(others))
        project.env["ENVBUILD_HOME"] = str(project.home)
        database = Database(project.home / "state.db")
        (project.home / "store").symlink_to(self._store)
        # Only a home's database says which stored file is which layer.
        for other in others:
            for row in Database(other).query("SELECT * FROM parts"):
                database.query("INSERT OR IGNORE INTO parts VALUES (?, ?, ?, ?)", *row)
        return project
