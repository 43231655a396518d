"""These tests check that memory stays flat over a long run and over a large data set."""

import os
import re
import shutil
from pathlib import Path

import pytest
from harness import TINY, summary, trainer_pids, wait_until
from PIL import Image


def own_kilobytes(pid):
    """Leaves out the pages of mapped files, which the kernel takes back whenever it likes."""
    status = Path(f"/proc/{pid}/status").read_text()
    kinds = ("RssAnon", "RssShmem", "VmSwap")
    return sum(int(re.search(rf"{kind}:\s*(\d+)", status)[1]) for kind in kinds)


def test_memory_and_descriptors_stay_flat_over_50000_steps(shell):
    running = shell.start(
        f"exec yrun --yoke-local -n2 trainer {TINY} --batch-per-gpu 2 --epochs 1000"
        " --checkpoint-every 500 --out run"
    )

    def usage(after):
        wait_until(lambda: Path("run/summary.json").exists() and summary()["steps"] >= after, 600)
        processes = [Path(f"/proc/{pid}") for _, pid in sorted(trainer_pids().items())]
        kilobytes = [own_kilobytes(path.name) for path in processes]
        return kilobytes, [
            min(len(os.listdir(path / "fd")) for _ in range(500)) for path in processes
        ]

    early, late = usage(5000), usage(55000)
    running.child.terminate()
    running.wait(75)
    assert late[0] == pytest.approx(early[0], abs=4096)
    assert late[1] == pytest.approx(early[1], abs=2)  # a save may be under way


@pytest.mark.exhaustive
def test_a_folder_of_imagenets_size_streams_in_bounded_memory(shell):
    for label in range(1000):
        folder = f"data/n{label:08}"
        os.makedirs(folder)
        Image.new("RGB", (80, 64), (label % 256, label // 4, 0)).save(f"{folder}/0.JPEG")
        for i in range(1, 1300):
            os.link(f"{folder}/0.JPEG", f"{folder}/n{label:08}_{i}.JPEG")
    flags = "--model mlp --data data --val-fraction 0 --cache 20M --out run"
    running = shell.start(f"exec yrun --yoke-local -n2 trainer {flags}")

    def megabytes(after):
        log = Path("run/metrics.jsonl")
        wait_until(lambda: log.exists() and log.read_bytes().count(b"\n") > after)
        return max(own_kilobytes(pid) for pid in trainer_pids().values()) / 1024

    early, late = megabytes(300), megabytes(1500)  # what is read between them would fill 500 MB
    running.child.terminate()
    assert "1300000 to train" in running.wait(75).out
    assert late < min(early + 20, 700)
    shutil.rmtree("data")
