"""yoke scale, and what yoke report and TensorBoard make of a run."""

import json
import re
import shutil
import signal
from pathlib import Path

import pytest
from harness import ROOT, TINY, metrics, summary, wait_until
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

LONG = "trainer --model mlp --data synthetic:1x8x8:4:4096 --epochs 5000"


def study(folder="study"):
    return json.loads(Path(folder, "scale.json").read_text())


def test_measured_hours(shell):
    Path("hours.csv").write_bytes("\ufeffGPUs;Hours\r\n1;53\r\n2;26\r\n4;16\r\n6;14\r\n8;13\r\n".encode())
    lines = shell.run("yoke scale --from hours.csv --out study").out.splitlines()
    assert lines[3].split() == ["4", "3.31", "83%", "16.0", "h", "64.0", "measured"]
    assert [line.split()[::6] for line in lines[6:8]] == [["16", "predicted"], ["32", "predicted"]]
    assert lines[-1].startswith("Recommended: 4 GPUs: 3.3 times as fast as 1 GPU, at 83% efficiency. 6 reach 63%")
    assert study()["hours_if_left_out"] == pytest.approx(13, rel=0.1)
    assert json.loads(shell.run("yoke scale --from hours.csv --min-efficiency 0.5 --json").out)["recommended"] == 8
    assert "Recommended: 4 GPUs" in shell.run("yoke report study").out


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ("--from absent.csv", "absent.csv"),
        ("--from /", "not a readable file"),
        ("--gpus 1,x -- trainer", "'1,x'"),
        ("--gpus 1,2", "no program"),
        ("--gpus 1,2 -- trainer --out run", "fresh folder"),
        ("--gpus 1,2 --gres=gpu:4 -- trainer", "leave out --gres"),
        ("--gpus 1,2 --min-efficiency 75 -- trainer", "0.75"),
        ("-- trainer", "either --gpus"),
    ],
)
def test_bad_usage(shell, arguments, phrase):
    shell.run(f"yoke scale {arguments}", 2).says(phrase)
    assert not Path("runs").exists()


def test_trials_through_slurm_outlive_one_that_fails(slurm):
    done = slurm().run(f"yoke scale --gpus 1,2,4,64 --seconds 0.5 --out study -p main -J trial -- {LONG}", 1)
    trials = study()["trials"]
    assert [trial["gpus"] for trial in trials if "failure" in trial] == [64] and "trial on 64 GPUs: failed" in done.err
    for trial, count in zip(trials, study()["counts"][:3], strict=False):
        assert summary(f"study/{trial['folder']}")["world_size"] == count["gpus"] == trial["gpus"]
        assert count["hours"] == pytest.approx(5000 * 4096 / trial["images_per_second"] / 3600)
    assert [count["gpus"] for count in study()["counts"] if count["predicted"]] == [8, 16]
    assert "Fitted without 4 GPUs" in done.out and "Recommended: " in done.out
    assert slurm().run("yoke report study").out.count("run    study/gpus-") == 3


def test_trials_in_an_allocation_and_with_no_slurm_each_get_a_fresh_folder(slurm, shell):
    command = f"yoke scale --gpus 1,2 --seconds 0.1 --out study -- {LONG}"
    slurm().run(f"salloc -N2 --exclusive --gres=gpu:2 {command}")
    shell.run(command.replace("--out", "--yoke-local --out"))
    results = [summary(f"study/gpus-{name}") for name in ("1", "2", "1.2", "2.2")]
    assert [(result["world_size"], result["resumed_from_step"]) for result in results] == [(1, 0), (2, 0)] * 2
    assert len(results[2]["ranks"][0]["cpus"]) == len(results[3]["ranks"][0]["cpus"])


def test_a_report_of_a_run_that_is_going_and_then_killed(shell):
    running = shell.start(f"exec yrun --yoke-local -n2 {LONG} --out run")
    wait_until(lambda: metrics() and summary()["steps"] > 0)
    assert "running or killed" in shell.run("yoke report run").out
    running.child.send_signal(signal.SIGKILL)
    running.wait(None)
    for name in ("metrics.jsonl", "timing.jsonl"):
        with Path("run", name).open("a") as file:
            file.write('{"step":9')
    assert re.search(r"^time +\d+% computing", shell.run("yoke report run").out, re.M)
    captions = re.findall(r"<figcaption>([^<]*)", Path("run/report.html").read_text())
    assert captions == [
        *("Training loss", "Validation accuracy, %", "Learning rate", "Images a second"),
        *("Speed-up", "Time of each rank"),
    ]


def test_a_report_of_an_earlier_releases_run_and_of_no_run(shell):
    shutil.copytree(ROOT / "tests/fixtures/run-format-1", "run")
    assert "left no times" in shell.run("yoke report run --out page.html").out
    assert "Training loss" in Path("page.html").read_text()
    shell.run("yoke report run absent", 2).says("absent is not the folder of a run")
    Path("run/summary.json").write_text('{"format": 1, "status": 3')
    shell.run("yoke report run", 2).says("run/summary.json", "damaged")


def test_tensorboard_reads_a_run_whose_last_steps_were_made_again(shell):
    shell.train(f"{TINY} --tensorboard --checkpoint-every 5 --steps 12")
    shutil.rmtree("run/checkpoints/step-000000012")
    shell.train(f"{TINY} --tensorboard --steps 14 --lr 0.001")
    events = EventAccumulator("run/tensorboard", {"tensors": 0}).Reload()

    def scalars(tag):
        return [(event.step, event.tensor_proto.float_val[0]) for event in events.Tensors(tag)]

    for tag, key in (("train/loss", "loss"), ("train/lr", "lr")):
        assert scalars(tag) == [(line["step"], pytest.approx(line[key])) for line in metrics()]
    assert scalars("eval/accuracy")[-1] == (14, pytest.approx(summary()["eval"]["correct"] / 64))
    assert scalars("speed/images_per_second")[-1][1] > 0
