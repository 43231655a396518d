"""Gives the benchmark shared memory of its own, and finds what is left in it."""

import os
from pathlib import Path


def isolation() -> list[str]:
    """Returns the words that run a command with its own IPC namespace and /dev/shm."""
    # Slurm must not take a user for root, so the user keeps their own id.
    user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
    mount = 'mount -t tmpfs none /dev/shm && exec "$@"'
    return ["unshare", *user, "--ipc", "--mount", "sh", "-c", mount, "sh"]


def leftovers() -> dict[str, int]:
    """Returns the bytes that each System V segment and each file in /dev/shm holds."""
    header, *rows = (line.split() for line in Path("/proc/sysvipc/shm").read_text().splitlines())
    segments = [dict(zip(header, row, strict=True)) for row in rows]
    found = {f"segment {one['shmid']}": int(one["rss"]) + int(one["swap"]) for one in segments}
    return found | {str(path): 512 * path.lstat().st_blocks for path in Path("/dev/shm").rglob("*")}
