from pathlib import Path

# Each file gives the fixtures of one kind of runner.
pytest_plugins = [f"tests.rig.sites.{path.stem}" for path in sorted(Path(__file__).parent.glob("rig/sites/[a-z]*.py"))]
