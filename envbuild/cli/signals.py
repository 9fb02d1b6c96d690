"""Ctrl-C, SIGTERM and SIGHUP end any command within two seconds, whatever its threads are waiting for."""

import os
import signal
import socket
import threading
import time
from collections.abc import Callable

from envbuild import tasks
from envbuild.errors import INTERRUPTED

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_UNWIND_SECONDS = 1.5
_REPORT_SECONDS = 0.2


def end_on_signals(report: Callable[[], object]) -> None:
    """A signal asks the command to stop. If it has not ended in time, `report` is called and the process ends."""
    # Python runs a handler only in the main thread, which may be stuck. It writes to this socket in any case.
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach())
    threading.Thread(target=_watch, args=(reader, report), daemon=True).start()
    for number in _SIGNALS:
        # Under nohup, a hang-up is to be ignored.
        if number != getattr(signal, "SIGHUP", None) or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt_main_thread)


def _interrupt_main_thread(*_: object) -> None:
    # A second signal must not cut short the removal of our containers.
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _watch(signals: socket.socket, report: Callable[[], object]) -> None:
    signals.recv(1)
    try:
        tasks.interrupt_all()
        time.sleep(_UNWIND_SECONDS)
        # In a thread of its own, because the output may be what is stuck.
        reporter = threading.Thread(target=report, daemon=True)
        reporter.start()
        reporter.join(_REPORT_SECONDS)
    finally:
        # No thread can be stopped from outside. What is stored survives this, as it survives a kill.
        os._exit(INTERRUPTED)
