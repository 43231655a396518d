"""These tests run the fault injection. It holds runs to deadlines, so nothing may run beside it."""

import sys
from pathlib import Path

import pytest
from harness import ROOT


def test_chaos(shell):
    command = f"{sys.executable} {ROOT}/benchmarks/chaos.py --events 6 --slurm-events 4"
    assert "after 10 faults" in shell.start(command).wait(seconds=600).out


@pytest.mark.parametrize(
    ("litter", "status", "words"),
    [
        ("ipcmk -M 4096", 0, "1 empty"),
        ("echo data > /dev/shm/left", 1, "shared memory is left: /dev/shm/left"),
        (f"{sys.executable} fill.py", 1, "shared memory is left: segment"),
    ],
)
def test_chaos_fails_only_for_shared_memory_that_holds_pages(shell, litter, status, words):
    Path("fill.py").write_text(
        "import ctypes\n"
        "libc = ctypes.CDLL(None)\n"
        "libc.shmat.restype = ctypes.c_void_p\n"
        "ctypes.memset(libc.shmat(libc.shmget(0, 4096, 0o600), None, 0), 1, 4096)\n"
    )
    chaos = f"{sys.executable} {ROOT}/benchmarks/chaos.py --events 0 --isolated"
    script = f"mount -t tmpfs none /dev/shm; {litter}; {chaos}"
    done = shell.run(f"unshare -rim sh -ec '{script}'", status)
    assert words in done.out + done.err
