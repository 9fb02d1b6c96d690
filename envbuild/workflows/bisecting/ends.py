"""The two ends of a search, GOOD and BAD: whether they can be compared, their files, and how they are started."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from envbuild.bisection.end import End, layer_history
from envbuild.checks.runner import CheckRun
from envbuild.errors import BadInput, Refused, Unavailable
from envbuild.images.stored_files import FileReader, Listing
from envbuild.model.image import MAX_LAYERS
from envbuild.model.manifest import Manifest
from envbuild.model.proving import RunOptions
from envbuild.places.place import copy
from envbuild.releases import copies
from envbuild.runners.runner import Access, DeviceAccess, Runner
from envbuild.session import Session
from envbuild.tasks import in_parallel
from envbuild.workflows.bisecting.options import BisectOptions
from envbuild.workflows.bisecting.questions import EndRuns
from envbuild.workflows.proving.check_runs import TestOptions, open_check_run, require_python, with_mounts

_LAYERS_AT_ONCE = 4


def require_comparable(good: Manifest, bad: Manifest) -> None:
    if good.content.id == bad.content.id:
        raise nothing_differs_error(good, bad)
    if good.platform != bad.platform:
        message = f"GOOD is for {good.platform} and BAD for {bad.platform}, so their files cannot be mixed."
        raise BadInput("other-platform", message, "Give two environments of one platform.")
    for manifest in (good, bad):
        require_python(manifest)
        if len(manifest.layers) >= MAX_LAYERS:
            message = f"{manifest.label} has {len(manifest.layers)} layers, and a trial image needs room for one more."
            raise Refused("too-many-layers", message, "Use a base with fewer layers.")


def nothing_differs_error(good: Manifest, bad: Manifest) -> BadInput:
    message = f"The images of {good.label} and {bad.label} have no difference that a check could notice."
    hint = f"If one fails, look at its host and its checks: `envbuild diff {good.id[:12]} {bad.id[:12]}`."
    return BadInput("nothing-differs", message, hint)


def read_ends(session: Session, good: Manifest, bad: Manifest, scratch: Path) -> tuple[End, End]:
    """Lists the files of both images. Trial images are made from these files, so no wheel is needed."""
    _fetch_layers(session, good)
    _fetch_layers(session, bad)
    layers = list(dict.fromkeys([*good.layers, *bad.layers]))
    reader = FileReader(session.images, scratch)
    with session.progress.task("listing the files of both images"):
        listed = in_parallel(partial(Listing, session.images), layers, _LAYERS_AT_ONCE)
        listings = dict(zip(layers, listed, strict=True))
        return _end(session, good, listings, reader), _end(session, bad, listings, reader)


def _fetch_layers(session: Session, manifest: Manifest) -> None:
    task = session.progress.task(f"fetching the layers of {manifest.label}")
    try:
        copy(manifest.content, copies.sources(session, manifest), session.images, task)
    except (Refused, Unavailable) as error:
        error.message = f"The layers of {manifest.label} are needed. {error.message}"
        raise


def _end(session: Session, manifest: Manifest, listings: dict[str, Listing], reader: FileReader) -> End:
    config = session.images.blob(manifest.content.id)
    assert config
    history = layer_history(b"".join(config.open()), len(manifest.layers))
    return End(manifest, history, [listings[layer] for layer in manifest.layers], reader)


def open_end_runs(session: Session, runner: Runner, good: Manifest, bad: Manifest, options: BisectOptions) -> EndRuns:
    """Makes both images available on the runner."""
    good_image = copies.ensure_image(session, good, runner)
    test_options = TestOptions(options.device_request, allow_host_tests=options.allow_host_tests)
    bad_run = open_check_run(session, runner, bad, test_options)
    if options.no_card:
        bad_run = _without_cards(bad_run)
    bad_run = with_mounts(bad_run, options.mounts)
    # If a container does not start, the step is skipped. That must not count as the failure that is searched for.
    bad_run = replace(bad_run, must_start=False, mounts=options.mounts)
    return EndRuns(good=run_like_bad(bad_run, good, good_image), bad=bad_run)


def _without_cards(check_run: CheckRun) -> CheckRun:
    manifest = check_run.manifest.model_copy(update={"run": RunOptions()})
    device_access = DeviceAccess(Access(runtime=check_run.runner.plain_runtime))
    return replace(check_run, manifest=manifest, device_access=device_access)


def run_like_bad(bad_run: CheckRun, manifest: Manifest, image: str) -> CheckRun:
    """Runs another image with BAD's runtime, devices and known errors, so that steps differ only in their image."""
    bad = bad_run.manifest
    annotations = manifest.annotations.model_copy(update={"errors": bad.annotations.errors})
    manifest = manifest.model_copy(update={"run": bad.run, "annotations": annotations})
    return replace(bad_run, manifest=manifest, image=image)
