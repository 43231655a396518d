"""Finds processes. A process is given by its folder in /proc."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path


def parent_of(process: Path) -> Path:
    return Path("/proc", (process / "stat").read_text().rsplit(")", 1)[1].split()[1])


def with_descendants(process: Path) -> list[Path]:
    found = [process]
    for each in found:
        for children in each.glob("task/*/children"):
            found += [Path("/proc", child) for child in children.read_text().split()]
    return found


def processes_of(job: Mapping[str, str], name: str) -> list[Path]:
    """Returns the processes on a private cluster's nodes whose names begin with `name`."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            variables = (process / "environ").read_bytes()
            ours = job["SLURM_CONF"].encode() in variables and b"SLURM_STEP_ID=" in variables
            if ours and (process / "comm").read_text().startswith(name):
                found.append(process)
    return found
