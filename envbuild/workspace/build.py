"""init, check, lock, render and capture."""

from pathlib import Path

from envbuild import results, workflows
from envbuild.errors import BadInput
from envbuild.runners.options import DeviceRequest
from envbuild.workspace.arguments import (
    DEFAULT_MATRIX,
    ONE_DAY,
    Many,
    Pairs,
    StrPath,
    as_keys,
    as_list,
    as_mirrors,
    as_site,
    as_sources,
    optional_path,
    optional_text,
    require_range,
)
from envbuild.workspace.base import WorkspaceBase


class BuildCommands(WorkspaceBase):
    def init(
        self,
        stack: StrPath | None = None,
        *,
        example: str | None = None,
        output: StrPath = DEFAULT_MATRIX,
        detect: bool = False,
    ) -> results.InitResult:
        """Write a starter matrix. With `detect`, it has the cells that fit this host's driver and cards."""
        return self._as_command(
            lambda progress: workflows.init.init(progress, optional_text(stack), example, Path(output), detect=detect)
        )

    def check(
        self,
        matrix: StrPath = DEFAULT_MATRIX,
        *,
        strict: bool = False,
        only: Many | None = None,
        source: Pairs | None = None,
    ) -> results.CheckResult:
        """Validate a matrix, and say which cells can work. It needs no engine and no network."""
        return self._as_command(
            lambda _: workflows.check.check(Path(matrix), as_list(only), as_sources(source), strict=strict)
        )

    def lock(
        self,
        matrix: StrPath = DEFAULT_MATRIX,
        *,
        upgrade: bool = False,
        upgrade_package: Many | None = None,
        only: Many | None = None,
        source: Pairs | None = None,
        mirror: Pairs | None = None,
        locked: bool = False,
        offline: bool = False,
        jobs: int | None = None,
    ) -> results.LockResult:
        """Resolve each cell, download its files, and write the lock."""
        require_range("--jobs", jobs, 1)
        options = workflows.lock.LockOptions(
            only=as_list(only),
            sources=as_sources(source),
            mirrors=as_mirrors(mirror),
            upgrade=upgrade,
            upgrade_packages=as_list(upgrade_package),
            locked=locked,
            offline=offline,
            jobs=jobs,
        )
        return self._in_session(workflows.lock.lock, Path(matrix), options)

    def render(
        self,
        matrix: StrPath = DEFAULT_MATRIX,
        *,
        out: StrPath = "build",
        only: Many | None = None,
        runtime: str | None = None,
        devices: str = "all",
        engine: str | None = None,
        resource: str | None = None,
        cards: int | None = None,
        selector: Pairs | None = None,
        pod_template: StrPath | None = None,
        wait: float | None = None,
        no_test: bool = False,
        no_build: bool = False,
        push: str | None = None,
        sign: StrPath | None = None,
        transparency_log: str | None = None,
        password: str | None = None,
        draft: bool = False,
        locked: bool = False,
        offline: bool = False,
        source: Pairs | None = None,
        mirror: Pairs | None = None,
        jobs: int | None = None,
        timeout: float | None = None,
        allow_host_tests: bool = False,
        builder: str | None = None,
        cache_from: Many | None = None,
        cache_to: Many | None = None,
        junit: StrPath | None = None,
    ) -> results.RenderResult:
        """Lock if needed, write Dockerfiles, build the images, check them, and record their manifests."""
        require_range("--jobs", jobs, 1)
        require_range("--timeout", timeout, 0.1, ONE_DAY)
        if push is not None and (draft or no_build):
            raise BadInput("usage", "--push needs images, which --draft and --no-build do not make.", "Leave one out.")
        if sign is not None and push is None:
            raise BadInput("usage", "--sign signs what is pushed, so it needs --push.", "Add --push REPOSITORY.")
        keys = as_keys(sign=sign, transparency_log=transparency_log, password=password)
        sources = as_sources(source)
        if draft:
            return self._as_command(
                lambda progress: workflows.draft.draft(
                    progress, Path(matrix), as_list(only), sources, Path(out), optional_path(junit)
                )
            )

        options = workflows.render.RenderOptions(
            lock=workflows.lock.LockOptions(
                only=as_list(only),
                sources=sources,
                mirrors=as_mirrors(mirror),
                locked=locked,
                offline=offline,
                jobs=jobs,
            ),
            build=workflows.render.BuildOptions(builder, tuple(as_list(cache_from)), tuple(as_list(cache_to))),
            test=workflows.render.TestOptions(
                DeviceRequest(runtime, devices),
                timeout=timeout,
                allow_host_tests=allow_host_tests,
                site=as_site(resource, cards, selector, pod_template, wait),
            ),
            out=Path(out),
            no_build=no_build,
            no_test=no_test,
            push=push,
            engine=engine if no_test or no_build else self._runner_address(engine),
            keys=keys,
            junit=optional_path(junit),
        )
        return self._in_session(workflows.render.render, Path(matrix), options)

    def capture(self, image: str, *, stack: StrPath | None = None, python: str | None = None) -> results.ShowResult:
        """Record an image that was made elsewhere as a manifest."""
        return self._in_session(workflows.capture.capture, image, optional_text(stack), python)
