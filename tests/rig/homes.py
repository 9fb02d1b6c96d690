"""Tiny environments and their evidence, put straight into a home, for tests of releases that need no engine."""

from pathlib import Path

from envbuild import tarstream
from envbuild.model.document import now
from envbuild.model.evidence import Evidence, Host, Result
from envbuild.model.image import Image
from envbuild.model.manifest import Annotations, CheckDefinition, Inventory, Manifest
from envbuild.model.proving import RunOptions
from envbuild.progress import Progress
from envbuild.session import Session
from envbuild.stacks import load_stack, run_options


def session_in(home):
    return Session(Progress(), Path(home))


def add_environment(
    home, name, *, checks=(), stack=None, marker=None, repository="train", rewrite_config=lambda config: config
):
    """With no checks, it may be promoted as it is."""
    session = session_in(home)
    layer = session.images.add_layer(tarstream.archive({"marker": (marker or name).encode()}), "none")
    image = Image(platform="linux/amd64", layers=[layer], config={"Cmd": ["/marker"]})
    session.images.add_config(image, rewrite_config(image.oci_config(["a marker"])))
    session.images.write(image, {})
    manifest = Manifest(
        name=repository,
        cell=name,
        **image.as_json(),
        inventory=Inventory(),
        run=run_options.to_record(load_stack(stack)) if stack else RunOptions(),
        checks=[CheckDefinition(name=check, timeout=1) for check in checks],
        annotations=Annotations(created=now(), envbuild="test", stack=stack),
    )
    return session.ledger.add_manifest(manifest, latest=True).id


def add_result(home, manifest_id, status, host, driver="3.3.5", check="matmul"):
    """As if the check had just run for that home."""
    ledger = session_in(home).ledger
    result = Result(name=check, status=status, detail="the product is wrong" if status == "failed" else "fine")
    record = Evidence(manifest=manifest_id, time=now(), host=Host(name=host, driver=driver), checks=[result])
    ledger.add_evidence([record.after(ledger.evidence(manifest_id))])
