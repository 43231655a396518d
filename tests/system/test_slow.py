"""What takes too long for every run of the tests."""

import os
import re
import shutil
import sys
import tarfile
from pathlib import Path

import pytest
from harness import BUILD, ROOT, TINY, digest, metrics, summary, trainer_pids, wait_until
from PIL import Image


def resident_kilobytes(pid):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def test_the_demo(shell):
    done = shell.start(f"{ROOT}/scripts/demo --out run", YOKE_BUILD=str(BUILD)).wait(seconds=900)
    assert ("emulated" in done.err) != Path("/dev/nvidiactl").exists()
    assert summary()["eval"]["correct"] >= 8500 and summary()["samples_seen"] == 60000 and digest(summary())


def test_a_run_outlasts_its_time_limit(slurm):
    cluster = slurm("--gpus 4 --cores 16")
    flags = "--epochs 1000 --out run --precision fp32"
    job = cluster.run(
        f"sbatch --parsable --time=1 --gres=gpu:1 -o job.out {ROOT}/sbatch_examples/long-run.sbatch {flags}"
    ).out.strip()
    wait_until(metrics)
    saved = wait_until(lambda: summary()["resumed_from_step"], 120)
    assert f"before the job's time limit and saved step {saved}." in Path("job.out").read_text()
    cluster.run(f"scancel {job}")
    wait_until(lambda: not cluster.run("squeue -h").out)
    assert "Restarts=1 " in cluster.run(f"scontrol show job {job}").out


def test_a_time_limit_that_is_lifted_no_longer_stops_the_run(slurm):
    cluster = slurm()
    running = cluster.start(f"exec yrun --time=1 --gres=gpu:1 trainer {TINY} --epochs 1000000 --out run")
    wait_until(metrics)
    job = cluster.run("squeue -h -o %i").out.strip()
    cluster.run(f"scontrol update job {job} TimeLimit=UNLIMITED")
    wait_until(
        lambda: running.child.poll() is not None or "RunTime=00:00:5" in cluster.run(f"scontrol show job {job}").out
    )
    running.child.terminate()
    running.wait(75).says("on a signal")


def test_chaos(shell):
    assert (
        "same weights" in shell.start(f"{sys.executable} {ROOT}/benchmarks/chaos.py --events 8").wait(seconds=600).out
    )


def test_memory_and_descriptors_stay_flat_over_50000_steps(shell):
    running = shell.start(
        f"exec yrun --yoke-local -n2 trainer {TINY} --batch-per-gpu 2 --epochs 1000 --checkpoint-every 500 --out run"
    )

    def usage(after):
        wait_until(lambda: Path("run/summary.json").exists() and summary()["steps"] >= after, 600)
        processes = [Path(f"/proc/{pid}") for _, pid in sorted(trainer_pids().items())]
        kilobytes = [resident_kilobytes(path.name) for path in processes]
        return kilobytes, [min(len(os.listdir(path / "fd")) for _ in range(500)) for path in processes]

    early, late = usage(5000), usage(55000)
    running.child.terminate()
    running.wait(75)
    assert late[0] == pytest.approx(early[0], abs=4096)
    assert late[1] == pytest.approx(early[1], abs=2)  # a save may be under way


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
        wait_until(lambda: len(metrics()) > after)
        return max(resident_kilobytes(pid) for pid in trainer_pids().values()) / 1024

    early, late = megabytes(300), megabytes(1500)  # what is read between them would fill 500 MB
    running.child.terminate()
    assert "1300000 to train" in running.wait(75).out
    assert late < min(early + 20, 800)
    shutil.rmtree("data")


def test_the_bundle_runs_away_from_the_build_and_the_systems_libraries(shell):
    shell.run(f"{ROOT}/scripts/bundle bundle.tar.xz")
    assert Path("bundle.tar.xz").stat().st_size < 60 << 20
    with tarfile.open("bundle.tar.xz") as archive:
        carried = {Path(name).name for name in archive.getnames() if "/system/" in name and ".so" in name}
    carried = {name for name in carried if not name.startswith("libz.")}  # Python needs it too
    hide = "".join(
        f"mount --bind /dev/null {path}; " for name in carried for path in Path("/usr/lib").glob(f"*/{name}")
    )
    assert "libucp" in hide and "libpmix" in hide
    hide += f"mount -t tmpfs none {BUILD}; mount -t tmpfs none /usr/share/datasets; "
    Path("script").write_text(
        f"set -e; tar xf bundle.tar.xz; ip link set lo up; {hide} export PYTHON={sys.executable}\n"
        "yoke/run yrun --yoke-local -n2 probe collectives\n"
        "yoke/run yrun --yoke-local -n2 trainer --model mlp --epochs 1\n"
        "CUDA_VISIBLE_DEVICES= yoke/run"
    )
    done = shell.run("env -u YOKE_BUILD -u PYTHONPATH unshare -rmn bash script")
    assert "2 ranks agree" in done.out and "done   accuracy" in done.out and "skipped" in done.out
