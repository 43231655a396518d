"""Whatever happens to a run's folder or its output, nothing that has been made is lost."""

import fcntl
import json
import os
import shutil
import signal
import time
from pathlib import Path

import pytest
from harness import TINY, metrics, summary, trainer_pids, wait_until
from pictures import SMALL, fill
from test_checkpoints import ENDLESS, steps_saved, training
from test_models import pictures

TWO_RANKS = "yrun --yoke-local -n2"


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_resume_keeps_every_line_of_the_metrics_that_it_does_not_repeat(shell):
    flags = f"{TINY} --epochs 3"
    shell.train(flags, out="unbroken")
    shell.train(f"{flags} --steps 12")
    path = Path("run/metrics.jsonl")
    lines = path.read_text().splitlines()
    lines[2] = "x" + lines[2]
    lines[4] = json.dumps(json.loads(lines[4]))
    later = ['{"step":13,"samples_seen":1}', "a note", '{"step":14,"sam']
    path.write_text("\r\n".join(lines + later))
    assert "2 lines that yoke cannot read, starting at line 3" in shell.train(flags).err
    unbroken = Path("unbroken/metrics.jsonl").read_text().splitlines()
    assert path.read_text().splitlines() == [*lines, "a note", *unbroken[12:]]


def test_a_reader_that_follows_the_metrics_gets_each_line_whole(shell):
    flags = "--model mlp --data synthetic:1x28x28:10:8192 --val-fraction 0.5 --epochs 8"
    running = shell.start(f"{TWO_RANKS} trainer {flags} --checkpoint-every 16 --out run")
    path = Path("run/metrics.jsonl")
    wait_until(path.exists)
    with path.open("rb", buffering=0) as file:
        followed = b""
        while running.child.poll() is None:
            followed += file.read()
            time.sleep(0.001)
        followed += file.read()
    running.wait()
    assert followed == path.read_bytes() and followed.count(b'"eval"') == 8


@pytest.mark.parametrize("change", [os.remove, lambda path: os.truncate(path, 0)])
def test_a_run_goes_on_without_its_log_and_its_lock_file(shell, change):
    running = training(shell, f"exec {TWO_RANKS} trainer {ENDLESS} --out run")
    os.kill(trainer_pids()[0], signal.SIGSTOP)
    time.sleep(0.1)
    change("run/metrics.jsonl")
    os.remove("run/.lock")
    os.kill(trainer_pids()[0], signal.SIGCONT)
    wait_until(lambda: "was deleted or changed" in running.err and Path("run/.lock").exists())
    shell.train(ENDLESS, status=2).says("another run is writing")
    running.child.terminate()
    running.wait(75)
    steps = [line["step"] for line in metrics()]
    assert steps == list(range(steps[0], steps_saved()[-1] + 1))


def test_a_failure_saves_sound_weights_first(shell):
    running = training(shell, f"exec {TWO_RANKS} trainer {ENDLESS} --out run")
    os.symlink("/dev/full", "full")
    os.replace("full", "run/metrics.jsonl")
    running.wait(1).says("cannot write run/metrics.jsonl: No space left")
    assert (summary()["status"], summary()["steps"]) == ("failed", steps_saved()[-1])
    assert f"saved  step {steps_saved()[-1]}" in running.out


@pytest.mark.parametrize("name", ["summary.json", "metrics.jsonl", "timing.jsonl"])
def test_another_programs_files_are_not_overwritten(shell, name):
    Path("run").mkdir()
    Path("run", name).write_text('{"step": 1, "accuracy": 0.9}\n')
    for program in (f"trainer {TINY} --out run", "own_model"):
        shell.run(f"{TWO_RANKS} {program}", 2).says(f"run/{name} does not read as yoke's")
    assert Path("run", name).read_text() == '{"step": 1, "accuracy": 0.9}\n'
    Path("run", name).rename("run/notes.json")
    shell.train(f"{TINY} --lr 1e20", status=1)
    assert shell.train(f"{TINY} --steps 2").summary["status"] == "done"


def take_over(folder):
    """Does what a job on another machine does, on a file system with no locks between machines."""
    with Path(folder, ".lock").open("r+") as file:
        file.write("process 7 on far")


@pytest.mark.parametrize("event", ["replaced", "moved", "taken over"])
def test_a_run_that_has_lost_its_folder_saves_beside_it(shell, event):
    running = training(shell, f"exec {TWO_RANKS} trainer {ENDLESS} --out run")
    first = trainer_pids()[0]
    os.kill(first, signal.SIGSTOP)
    time.sleep(0.1)
    reached = len(metrics())
    if event == "taken over":
        take_over("run")
    else:
        os.rename("run", "old")
        if event == "replaced":
            shutil.rmtree("old")
        shell.train(f"{TINY} --steps 2 --seed 2")
    before = contents("run")
    os.kill(first, signal.SIGCONT)
    running.wait(1).says("run was removed or replaced", str(Path("run-rescued").absolute()))
    after = contents("run")
    if event == "taken over":
        del before[Path("run/timing.jsonl")], after[Path("run/timing.jsonl")]
    assert after == before
    (saved,) = steps_saved("run-rescued")
    resumed = shell.train(f"--steps {saved + 1}", out="run-rescued").summary
    assert resumed["resumed_from_step"] == saved >= reached


def test_a_lock_that_nobody_renews_says_how_to_clear_it(shell):
    shell.train(f"{TINY} --steps 1")
    with Path("run/.lock").open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)  # A file server keeps the lock of a client that has died.
        print("process 7 on far\nanother kernel\n1", file=lock, flush=True)
        shell.train(TINY, status=2).says("process 7 on far", "remove run/.lock")
        os.remove("run/.lock")
        assert shell.train(f"{TINY} --steps 2").summary["resumed_from_step"] == 1


@pytest.mark.parametrize(
    "command",
    [
        f"trainer {ENDLESS} --out run",
        f"{TWO_RANKS} trainer {ENDLESS} --out run",
        f"{TWO_RANKS} own_model show=1 epochs=100000",
    ],
)
def test_a_closed_pipe_saves_and_stops(shell, command):
    shell.run(f"set -o pipefail; {command} | head -n 10", 75).says("its output was closed")
    assert summary()["status"] == "stopped" and steps_saved()[-1] == len(metrics()) > 0


def test_output_that_cannot_be_written_is_a_failure(shell):
    shell.run(f"trainer {TINY} --epochs 1 --out run >/dev/full", 1).says("standard output")
    assert summary()["status"] == "done"
    shell.run(f"trainer {TINY} --epochs 1 --out closed >&-", 1).says("standard output")
    assert len(metrics("closed")) == 8
    for command in (
        "trainer --out run --evaluate",
        f"{TWO_RANKS} trainer --out run --evaluate",
        f"trainer {TINY} --dry-run",
        "trainer --help",
        "yrun --help",
        "yrun --yoke-local --yoke-dry-run true",
        f"{TWO_RANKS} echo result",
    ):
        shell.run(f"{command} >/dev/full", 1).says("cannot write to standard output")


STAGED_JOB = """
stage=$(mktemp -d "$PWD/stage.XXXX"); cp -r first second start.safetensors "$stage"
steps=$((2 + 2 * ${SLURM_RESTART_COUNT:-0}))
for data in ${SLURM_RESTART_COUNT:+second} first; do
  trainer --model mlp --data "$stage/$data" --init "$stage/start.safetensors" --steps $steps
done
[[ $SLURM_RESTART_COUNT ]] && exec touch ended
scontrol requeue $SLURM_JOB_ID; sleep 60
"""


def test_a_requeued_job_finds_its_run_on_data_that_was_staged_anew(slurm, shell):
    # The second data set has the names and classes of the first, and other pictures.
    pictures("first", 2, 8, 16)
    pictures("second", 2, 8, 24)
    shell.train("--model mlp --data first --steps 1")
    shutil.copy("run/model.safetensors", "start.safetensors")
    Path("job.sh").write_text("#!/bin/bash" + STAGED_JOB)
    slurm().run("sbatch --requeue --gres=gpu:1 job.sh")
    wait_until(Path("ended").exists)
    runs = [summary(folder) for folder in Path("runs").iterdir()]
    assert {Path(run["data"]).name: (run["resumed_from_step"], run["steps"]) for run in runs} == {
        "first": (2, 4),
        "second": (0, 4),
    }


@pytest.mark.parametrize("mend", [Path.unlink, lambda path: shutil.copy("good.jpg", path)])
def test_a_requeued_job_finds_its_run_although_a_bad_file_was_mended(shell, mend):
    fill("first", 8)
    Path("first/red/3.jpg").rename("good.jpg")
    Path("first/red/3.jpg").write_text("no picture")
    command = f"trainer {SMALL} --val-fraction 0"
    shell.run(f"{command} --data first --epochs 1 --steps 6", YOKE_RUN_ID="7")
    Path("first").rename("second")
    mend(Path("second/red/3.jpg"))
    requeued = {"YOKE_RUN_ID": "7", "SLURM_RESTART_COUNT": "1"}
    shell.run(f"{command} --data second --epochs 1 --steps 6", **requeued)
    assert len(list(Path("runs").iterdir())) == 1


def test_a_requeued_program_whose_arguments_have_changed_says_what_it_leaves(shell):
    def start(words, restarts, status):
        variables = {"YOKE_RUN_ID": "7", "SLURM_RESTART_COUNT": restarts}
        return shell.run(f"{TWO_RANKS} own_model out= {words}", status, **variables).err

    start("fault=signal", "0", 75)
    (left,) = Path("runs").iterdir()
    assert "requeued" not in start("rate=0.02", "0", 0)
    assert f"unfinished run in {left} had other arguments" in start("rate=0.03", "1", 0)
