"""Three homes promote and roll back one channel in the real registry, with a fault at each request in turn.

The model knows only what the registry's tag names. So that thousands of faults are affordable, commands run in this
process (or, to be killed, in a fork of it), and their requests reach the front without a socket.
"""

import contextlib
import io
import itertools
import os
import random
import shutil
import signal
import threading
from collections import Counter
from types import SimpleNamespace
from unittest import mock
from urllib.parse import urlencode

import requests

from envbuild import Workspace
from envbuild.errors import EnvbuildError
from envbuild.places import registry_http
from envbuild.progress import Progress
from envbuild.releases import registry_channel
from envbuild.releases.channels import open_channel
from tests.rig.fronts import Harbor, Request, no_fault, refusal
from tests.rig.homes import add_environment, session_in

ACTIONS = ("promote", "promote again", "rollback")
# "On" is from that request to the end of the command. A lost answer is of a request that took effect.
FAULTS = ("refused", "refused on", "answer lost", "answer lost, refused on", "killed before", "killed after")
STALE = "stale list"
PHASES = ("reading", "pushing", "claiming", "moving the tag", "after the move")
_STEPS_PER_REPOSITORY = 18


@contextlib.contextmanager
def in_process(front, folder):
    """With one more try of a request and no pause, no patience with a dead writer, and no engine."""
    one_at_a_time = threading.Lock()

    def send(_, method, url, *, headers=None, data=None, params=None, auth=None, **options):
        if url.startswith("https:"):
            raise requests.exceptions.SSLError("no TLS here")
        sent = SimpleNamespace(url=url, headers={"Host": front.host, **(headers or {})})
        if callable(auth):
            auth(sent)
        target = url.removeprefix(f"http://{front.host}") + (f"?{urlencode(params, True)}" if params else "")
        request = Request(method, target, sent.headers, data if isinstance(data, bytes) else b"".join(data or ()))
        with one_at_a_time:
            answer = front.fault(request, lambda: front.answer(request))
        if not answer:
            raise requests.ConnectionError("hung up")
        response = requests.Response()
        response.status_code, response.raw, response.reason = answer.status, io.BytesIO(answer.body), ""
        response.headers.update(answer.headers)
        return response

    with (
        mock.patch.object(requests.Session, "request", send),
        mock.patch.object(Progress, "waiting", lambda *_: contextlib.nullcontext()),
        mock.patch.object(registry_http, "PAUSES", (0,)),
        mock.patch.object(registry_channel, "WRITER_PATIENCE", 0),
        mock.patch.dict(os.environ, {"DOCKER_HOST": f"unix://{folder}/no.sock", "HOME": str(folder)}, clear=True),
    ):
        yield


class Fault:
    def __init__(self, kind, at, not_before="reading"):
        self.kind, self.at, self.phase = kind, at, None
        self._phases = PHASES[PHASES.index(not_before) :]
        self._seen = []
        # Where a process that is about to die says in which phase.
        self.last_words = None

    def __call__(self, request, answer):
        if self.phase:
            return refusal(503) if self.kind.endswith(" on") else answer()
        self._seen.append(request)
        if len(self._seen) <= self.at or self._phase() not in self._phases:
            return answer()
        self.phase = self._phase()
        if self.kind.startswith(("answer lost", "killed after")):
            answer()
        if self.kind.startswith("killed"):
            self.last_words.write_text(self.phase)
            os.kill(os.getpid(), signal.SIGKILL)
        return (None, refusal(504), refusal(429))[self.at % 3]

    def _phase(self):
        if self._seen[-1].puts("prod"):
            return "moving the tag"
        if any(request.puts("prod") for request in self._seen):
            return "after the move"
        if any(request.is_write and "-turn-" in request.path for request in self._seen):
            return "claiming"
        return "pushing" if any(request.is_write for request in self._seen) else "reading"


class RegistryModel:
    def __init__(self, front, folder, seed):
        self.front, self.folder, self.random, self.seed = front, folder, random.Random(seed), seed
        # By kind of fault and phase.
        self.landed = Counter()
        self._names = itertools.count()
        front.repeats_answers = True
        self._begin()

    def _begin(self):
        """A new repository and new homes, so that first pushes and empty homes keep coming up."""
        self.repository = f"model/{self.seed}-{next(self._names)}"
        self.channel = f"{self.front.host}/{self.repository}:prod"
        shutil.rmtree(self.folder / "homes", ignore_errors=True)
        self.homes = [self.folder / "homes" / name for name in "abc"]
        # The live manifest last, and before it those that rollbacks must give.
        self.way_back, self.releases, self.steps = [], [], 0
        self.front.stale_lists.clear()

    def sweep(self, kind, stride=1):
        """The fault falls on each command's first request, then on its second, and so on past its last."""
        misses = Counter()
        for at in itertools.count(self.random.randrange(stride), stride):
            # Runs of one command differ in length, so one that ended early is not yet the end.
            actions = [action for action in ACTIONS if misses[action] < 2]
            if not actions:
                return
            for action in actions:
                misses[action] = 0 if self.step(action, Fault(kind, at)) else misses[action] + 1

    def step(self, action, fault=None):
        """Says whether the fault landed."""
        if fault and action == "promote" and self.steps >= _STEPS_PER_REPOSITORY:
            self._begin()
        while action != "promote" and len(self.way_back) < 2:
            self.step("promote")
        self.steps += 1
        self._age_the_list()

        home = self.random.choice(self.homes)
        if action == "promote":
            wanted = [*self.way_back, add_environment(home, f"e{next(self._names)}")]
        elif action == "promote again":
            earlier = [manifest for _, manifest in self.releases if manifest != self.way_back[-1]]
            action, wanted = "promote", [*self.way_back, self.random.choice(earlier)]
        else:
            wanted = self.way_back[:-1]
        before = self.front.digest(self.repository, "prod")
        said = self._run(home, action, wanted[-1], fault)

        has_moved = self.front.digest(self.repository, "prod") != before
        where = f"{action} with {fault and (fault.kind, fault.at, fault.phase)} in {self.repository}: {said}"
        if has_moved:
            self.way_back = wanted
            self.releases.append((action, wanted[-1]))
        self._check_report(said, has_moved, fault, where)
        self._check_homes(where)
        if fault and fault.phase:
            self.landed[fault.kind, fault.phase] += 1
            self.landed[STALE, fault.phase] += self.repository in self.front.stale_lists
        return bool(fault and fault.phase)

    def _age_the_list(self):
        """Half of the time, the tag list is as it was some commands ago. Harbor's never is."""
        if isinstance(self.front, Harbor):
            return
        if self.random.random() < 0.3 and self.front.stale_lists.pop(self.repository, None) is None:
            self.front.stale_lists[self.repository] = self.front.tags(self.repository)

    def _run(self, home, action, manifest_id, fault):
        def command():
            try:
                if action == "promote":
                    Workspace(home).promote(manifest_id, self.channel)
                else:
                    Workspace(home).rollback(self.channel)
            except EnvbuildError as error:
                return error.message
            return "done"

        self.front.fault = fault or no_fault
        try:
            return self._forked(command, fault) if fault and fault.kind.startswith("killed") else command()
        finally:
            self.front.fault = no_fault

    def _forked(self, command, fault):
        fault.last_words = self.folder / "last-words"
        child = os.fork()
        if not child:
            try:
                os._exit(0 if command() == "done" else 1)
            finally:
                os._exit(2)
        exit_code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        self.front.forget_answers()
        assert exit_code in (0, -signal.SIGKILL)
        if not exit_code:
            return "done"
        fault.phase = fault.last_words.read_text()
        return "killed"

    def _check_report(self, said, has_moved, fault, where):
        if not (fault and fault.phase) or fault.kind in ("refused", "answer lost"):
            assert said == "done", f"one more try should have been enough: {where}"
        if said == "done":
            assert has_moved, where
        elif "may have moved" in said:
            assert fault.phase in ("claiming", "moving the tag"), where
        elif said != "killed":
            assert "The tag was not moved" in said and not has_moved, where

    def _check_homes(self, where):
        digest = self.front.digest(self.repository, "prod")
        for home in self.homes:
            channel = open_channel(session_in(home), self.channel)
            # Quay tells only those who may push that a repository does not exist yet.
            channel.repository.for_writing()
            history = channel.history()
            assert [one.manifest for one in history.lineage()][::-1] == self.way_back, f"{home.name}: {where}"
            releases = [(one.action, one.manifest) for one in history.newest_first()][::-1]
            assert releases == self.releases, f"{home.name}: {where}"
        if self.way_back:
            assert digest == self.front.digest(self.repository, channel.manifest(self.way_back[-1]).tag), where
