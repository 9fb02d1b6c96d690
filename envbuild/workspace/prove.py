"""test, accept, bisect and run."""

import os
from collections.abc import Callable, Iterable
from typing import Any

from envbuild import results, workflows
from envbuild.errors import BadInput
from envbuild.runners.options import DeviceRequest
from envbuild.workspace.arguments import (
    ONE_DAY,
    Many,
    Pairs,
    StrPath,
    as_assignments,
    as_list,
    as_site,
    optional_path,
    require_range,
)
from envbuild.workspace.base import WorkspaceBase


class ProveCommands(WorkspaceBase):
    def test(
        self,
        *refs: StrPath | Iterable[StrPath],
        live: str | None = None,
        full: bool = False,
        check: Many | None = None,
        runtime: str | None = None,
        devices: str = "all",
        engine: Many | None = None,
        each_node: bool = False,
        nodes: int | None = None,
        resource: str | None = None,
        cards: int | None = None,
        selector: Pairs | None = None,
        pod_template: StrPath | None = None,
        wait: float | None = None,
        node: Many | None = None,
        master_address: str | None = None,
        timeout: float | None = None,
        allow_host_tests: bool = False,
        junit: StrPath | None = None,
    ) -> results.TestResult:
        """Run the checks of one environment or several, and append the evidence."""
        named_refs = as_list(*refs)
        engines = as_list(engine)
        node_engines = as_list(node)
        require_range("--nodes", nodes, 1)
        require_range("--timeout", timeout, 0.1, ONE_DAY)
        if not named_refs and live is None:
            raise BadInput("usage", "There is nothing to test.", "Give a REF, several, or --live REPOSITORY.")
        if engines and node_engines:
            hint = "--engine tests each host; --node joins them."
            raise BadInput("usage", "--engine and --node do not go together.", hint)
        if each_node and nodes:
            raise BadInput("usage", "--each-node and --nodes do not go together.", "Run one after the other.")
        if not engines and not node_engines:
            engines = as_list(self._runner_address(None))

        options = workflows.test.TestOptions(
            DeviceRequest(runtime, devices),
            full=full,
            names=as_list(check),
            timeout=timeout,
            allow_host_tests=allow_host_tests,
            nodes=node_engines,
            master_address=master_address,
            site=as_site(resource, cards, selector, pod_template, wait),
            each_node=each_node,
            node_count=nodes or 0,
        )
        return self._in_session(workflows.test.test, named_refs, live, engines, options, optional_path(junit))

    def accept(
        self,
        old: StrPath,
        new: StrPath,
        *,
        max_slowdown: float = 10,
        loss_tolerance: float = 0.02,
        run: str | None = None,
        mount: Many | None = None,
        rounds: int | None = None,
        steps: int | None = None,
        batch: int = 64,
        workers: int = 2,
        seed: int = 0,
        precision: str = "float32",
        timeout: float = 1800,
        report: StrPath | None = None,
        runtime: str | None = None,
        devices: str = "all",
        engine: str | None = None,
        resource: str | None = None,
        cards: int | None = None,
        selector: Pairs | None = None,
        pod_template: StrPath | None = None,
        wait: float | None = None,
    ) -> results.AcceptResult:
        """Compare an upgrade's speed and results with those of the environment in use."""
        require_range("--timeout", timeout, 1, ONE_DAY)
        options = workflows.accept.AcceptOptions(
            device_request=DeviceRequest(runtime, devices),
            run=run,
            mounts=as_list(mount),
            max_slowdown=max_slowdown,
            loss_tolerance=loss_tolerance,
            rounds=rounds,
            steps=steps,
            batch=batch,
            workers=workers,
            seed=seed,
            precision=precision,
            timeout=timeout,
            report=optional_path(report),
            engine=self._runner_address(engine),
            site=as_site(resource, cards, selector, pod_template, wait),
        )
        _require_workload_ranges(options)
        return self._in_session(workflows.accept.accept, os.fspath(old), os.fspath(new), options)

    def bisect(
        self,
        good: StrPath,
        bad: StrPath,
        *command: StrPath | Iterable[StrPath],
        check: Many | None = None,
        accept: bool = False,
        repeat: int = 1,
        restart: bool = False,
        timeout: float | None = None,
        mount: Many | None = None,
        no_card: bool = False,
        max_slowdown: float | None = None,
        loss_tolerance: float | None = None,
        run: str | None = None,
        rounds: int | None = None,
        steps: int | None = None,
        batch: int | None = None,
        workers: int | None = None,
        seed: int | None = None,
        precision: str | None = None,
        runtime: str | None = None,
        devices: str = "all",
        engine: str | None = None,
        trial_repository: str | None = None,
        resource: str | None = None,
        cards: int | None = None,
        selector: Pairs | None = None,
        pod_template: StrPath | None = None,
        wait: float | None = None,
        allow_host_tests: bool = False,
    ) -> results.BisectResult:
        """Find which of the changes from `good` to `bad` broke it. `command`, `check` or `accept` tells a failure."""
        require_range("--repeat", repeat, 1, 1000)
        require_range("--timeout", timeout, 0.1, ONE_DAY)
        words = as_list(*command)
        checks = as_list(check)
        for_accept: dict[str, Any] = {
            "max_slowdown": max_slowdown,
            "loss_tolerance": loss_tolerance,
            "rounds": rounds,
            "run": run,
            "steps": steps,
            "batch": batch,
            "workers": workers,
            "seed": seed,
            "precision": precision,
        }
        for_accept = {name: value for name, value in for_accept.items() if value is not None}
        if [bool(checks), bool(words), accept].count(True) != 1:
            hint = "Give --check NAME, --accept or -- COMMAND."
            raise BadInput("usage", "bisect needs one way to tell a failure.", hint)
        if for_accept and not accept:
            flag = "--" + next(iter(for_accept)).replace("_", "-")
            raise BadInput("usage", f"{flag} needs --accept.", f"Add --accept, or leave {flag} out.")
        if no_card and not words:
            raise BadInput("usage", "--no-card needs a COMMAND.", "A check says itself whether it needs a card.")

        questions = workflows.bisect.questions
        question: workflows.bisect.Question
        if checks:
            question = questions.Checks(checks, timeout)
        elif words:
            question = questions.Command(words, timeout)
        else:
            if timeout:
                for_accept["timeout"] = timeout
            accept_options = workflows.accept.AcceptOptions(**for_accept)
            _require_workload_ranges(accept_options)
            question = questions.Acceptance(accept_options)

        options = workflows.bisect.BisectOptions(
            question=question,
            device_request=DeviceRequest(runtime, devices),
            engine=self._runner_address(engine),
            site=as_site(resource, cards, selector, pod_template, wait),
            mounts=as_list(mount),
            allow_host_tests=allow_host_tests,
            no_card=no_card,
            repeat=repeat,
            restart=restart,
            trial_repository=trial_repository,
        )
        return self._in_session(workflows.bisect.bisect, os.fspath(good), os.fspath(bad), options)

    def run(
        self,
        ref: StrPath,
        *command: StrPath | Iterable[StrPath],
        print: bool = False,
        volume: Many | None = None,
        env: Pairs | None = None,
        network: str | None = None,
        no_entrypoint: bool = False,
        runtime: str | None = None,
        devices: str = "all",
        engine: str | None = None,
        resource: str | None = None,
        cards: int | None = None,
        selector: Pairs | None = None,
        pod_template: StrPath | None = None,
        wait: float | None = None,
        terminal: bool = False,
        on_output: Callable[[bytes], None] | None = None,
    ) -> results.RunResult:
        """Run a command in an environment, with its runtime and devices, and wait for it. The command gets no input.

        The result has the command's output, unless `on_output` takes it as it comes. With `print`, nothing is started,
        and the result says how to start it. `terminal` then makes that an interactive command.
        """
        if terminal and not print:
            raise BadInput("usage", "terminal=True needs print=True.", "Start the result's `argv` yourself.")
        options = workflows.run.RunOptions(
            request=workflows.run.RunRequest(
                command=as_list(*command),
                volumes=as_list(volume),
                env=as_assignments(env),
                network=network,
                no_entrypoint=no_entrypoint,
                has_terminal=terminal,
            ),
            device_request=DeviceRequest(runtime, devices),
            engine=self._runner_address(engine),
            site=as_site(resource, cards, selector, pod_template, wait),
            start=not print,
            on_output=on_output,
        )
        return self._in_session(workflows.run.run, os.fspath(ref), options)


def _require_workload_ranges(options: "workflows.accept.AcceptOptions") -> None:
    require_range("--max-slowdown", options.max_slowdown, 0, 100)
    require_range("--loss-tolerance", options.loss_tolerance, 0)
    require_range("--rounds", options.rounds, 3)
    require_range("--steps", options.steps, 1)
    require_range("--batch", options.batch, 1)
    require_range("--workers", options.workers, 1)
    require_range("--seed", options.seed, 0)
