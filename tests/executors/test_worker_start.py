import os
import socket
import subprocess
import sys

# Every thread runs to its end before its starter goes on, as it may on a busy machine.
HASTY_WORKER = """
import runpy, threading
start = threading.Thread.start
def start_and_wait(thread):
    start(thread)
    if thread.name == "asyncflow-line":
        thread.join()
threading.Thread.start = start_and_wait
runpy.run_module("asyncflow.worker", run_name="__main__")
"""


def test_a_worker_ends_if_its_engine_died_while_it_started():
    ours, theirs = socket.socketpair()
    lifeline, held = os.pipe()
    ours.close()
    os.close(held)
    with theirs, open(lifeline, "rb"):
        inherited = theirs.fileno(), lifeline
        worker = subprocess.run(
            [sys.executable, "-c", HASTY_WORKER, *map(str, inherited)],
            pass_fds=inherited,
            start_new_session=True,
            capture_output=True,
            text=True,
            timeout=30,
            check=False,
        )
    assert worker.stderr == ""
