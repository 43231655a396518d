"""Helps the suites that test the watch over programs that are not built on yoke."""

import os
import re
import signal
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from harness import state_of, wait_until

SCRIPT = f"{sys.executable} {Path(__file__).with_name('watched.py')}"
TWO_NODES = "-N2 --gres=gpu:2"
RANK_2 = "rank 2 on n2 (GPU 0000:01:00.0)"


def start(cluster, launcher, arguments):
    return cluster.start(f"exec {launcher} {SCRIPT} {arguments}", GLOO_SOCKET_IFNAME="lo")


def findings(running, count=1, seconds=60):
    """Waits for so many of the watch's lines."""
    wait_until(lambda: len(running.messages) >= count or running.child.poll() is not None, seconds)
    assert len(running.messages) >= count, running.err
    return running.messages


def last_line(done):
    return done.err.splitlines()[-1]


def warnings(done):
    return re.findall(r"yoke: warning: the job step is .*watched.*", done.err)


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[1])


def children_of(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def watcher_beside(first_rank):
    """Returns the watcher of a node, given the process of its local rank 0."""

    def find():
        return [pid for pid in children_of(parent_of(first_rank)) if pid != first_rank]

    return wait_until(find)[0]


def node_of(ranks):
    """Returns the processes of a node's ranks, their keepers and its watcher."""
    return [*ranks, *map(parent_of, ranks), watcher_beside(ranks[0])]


def has_stopped(pid):
    return all(state_of(thread) in "TZ" for thread in Path(f"/proc/{pid}/task").glob("*"))


@contextmanager
def frozen(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        # The signal takes effect later, and a busy machine lets a process do more until then.
        wait_until(lambda: all(map(has_stopped, pids)))
        yield
    finally:
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)


def listening_port(pid):
    """Returns the port of a process's gate. UCX's listeners have higher ones."""
    sockets = set()
    for fd in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):  # The process may have closed it by now.
            sockets.add(os.readlink(fd))
    for line in Path("/proc/net/tcp").read_text().splitlines()[1:]:
        fields = line.split()
        port = int(fields[1].split(":")[1], 16)
        if fields[3] == "0A" and f"socket:[{fields[9]}]" in sockets and port < 32000:
            return port
    return None
