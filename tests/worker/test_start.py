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
    if thread.name == "asyncflow-link":
        thread.join()
threading.Thread.start = start_and_wait
runpy.run_module("asyncflow.worker.main", run_name="__main__")
"""


def test_a_worker_ends_if_its_engine_died_while_it_started():
    ours, theirs = socket.socketpair()
    out, err = os.pipe(), os.pipe()
    ours.close()
    with theirs, open(out[0]), open(out[1], "w"), open(err[0]) as said, open(err[1], "w") as end:
        inherited = theirs.fileno(), *out, *err
        worker = subprocess.run(
            [sys.executable, "-c", HASTY_WORKER, "warm", *map(str, inherited)],
            pass_fds=inherited,
            start_new_session=True,
            capture_output=True,
            text=True,
            timeout=30,
            check=False,
        )
        end.close()
        assert (worker.returncode, worker.stderr, said.read()) == (0, "", "")
