"""Work in threads that Ctrl-C can stop."""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, TypeVar, cast

from envbuild.errors import Interrupted

Item = TypeVar("Item")
Result = TypeVar("Result")

_WAKE_SECONDS = 0.2


class _Scope:
    """The threads of one command. Interrupting them leaves other commands of the same process alone."""

    def __init__(self) -> None:
        self.interrupted = threading.Event()
        self.stoppers: set[Callable[[], None]] = set()

    def interrupt(self) -> None:
        self.interrupted.set()
        for stop in list(self.stoppers):
            # A stopper that hangs must not hold up the others. Python waits for these threads before it exits.
            threading.Thread(target=_call_quietly, args=(stop,), daemon=False).start()


_outside_commands = _Scope()
_open_scopes = {_outside_commands}
_current_scope: ContextVar[_Scope] = ContextVar("envbuild.tasks", default=_outside_commands)


@contextmanager
def command_scope() -> Iterator[None]:
    """Around one command. Ctrl-C stops the threads that the command has started."""
    scope = _Scope()
    token = _current_scope.set(scope)
    _open_scopes.add(scope)
    try:
        yield
    except KeyboardInterrupt:
        scope.interrupt()
        raise
    finally:
        _open_scopes.discard(scope)
        _current_scope.reset(token)


def thread_pool(threads: int) -> ThreadPoolExecutor:
    """A pool whose threads belong to the current command."""
    return ThreadPoolExecutor(threads, initializer=_current_scope.set, initargs=(_current_scope.get(),))


def in_this_command(work: Callable[[], None]) -> Callable[[], None]:
    """For the target of a new thread, which would otherwise belong to no command."""
    return partial(copy_context().run, work)


def stop_if_interrupted() -> None:
    if _current_scope.get().interrupted.is_set():
        raise Interrupted


def pause(seconds: float) -> None:
    """A sleep that Ctrl-C ends, in any thread."""
    _current_scope.get().interrupted.wait(seconds)
    stop_if_interrupted()


def interrupt() -> None:
    """Stop what each thread of the current command is waiting for. It returns at once."""
    _current_scope.get().interrupt()


def interrupt_all() -> None:
    """Interrupt every command of this process, which is about to end."""
    for scope in list(_open_scopes):
        scope.interrupt()


def _call_quietly(stop: Callable[[], None]) -> None:
    with suppress(Exception):
        stop()


@contextmanager
def stoppable(stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` if the command is interrupted while the block runs."""
    stoppers = _current_scope.get().stoppers
    stoppers.add(stop)
    try:
        stop_if_interrupted()
        yield
        stop_if_interrupted()
    finally:
        stoppers.discard(stop)


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item], jobs: int) -> list[Result]:
    """Results in the items' order. Returns or raises only when no thread is still working."""
    queue = list(items)
    if jobs <= 1 or len(queue) <= 1:
        return [work(item) for item in queue]
    pool = thread_pool(jobs)
    try:
        futures = [pool.submit(work, item) for item in queue]
        return [_wait_for(future) for future in futures]
    except KeyboardInterrupt:
        interrupt()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _wait_for(future: Future[Result]) -> Result:
    # The system may hand a signal to any thread, and Python acts on it only when the main thread next wakes.
    while not future.done():
        wait([future], _WAKE_SECONDS)
    return future.result()


def beside(work: Callable[[], Result], other: Callable[[], object]) -> Result:
    """The result of `work`, while `other` runs too."""
    return cast(Result, in_parallel(lambda call: call(), [work, other], 2)[0])


class Once:
    """Does each keyed piece of work once; threads that ask for the same key share its result or its error."""

    def __init__(self) -> None:
        self._futures: dict[Hashable, Future[Any]] = {}

    def do(self, key: Hashable, work: Callable[[], Result]) -> Result:
        new_future: Future[Any] = Future()
        # `setdefault` is atomic, so only one thread gets its own future back. That thread does the work.
        future = self._futures.setdefault(key, new_future)
        if future is new_future:
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)
        return cast(Result, future.result())


class Locks:
    """A lock for each key."""

    def __init__(self) -> None:
        self._locks: dict[Hashable, threading.Lock] = {}

    def of(self, key: Hashable) -> threading.Lock:
        return self._locks.setdefault(key, threading.Lock())
