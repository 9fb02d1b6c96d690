import subprocess
import sys

SCRIPT = """
import signal, threading, time
from envbuild import tasks

stopped = threading.Event()
signal.signal(signal.SIGINT, signal.default_int_handler)

def work(number):
    with tasks.stoppable(stopped.set):
        if number:
            time.sleep(0.5)
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        print(stopped.wait(10))

tasks.in_parallel(work, [0, 1], 2)
"""


def test_a_signal_that_reaches_a_worker_thread_still_stops_the_work():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=False)
    assert done.stdout.count("True") == 2
