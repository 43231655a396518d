"""These tests run yoke scale, and check what yoke report and TensorBoard make of a run."""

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
    Path("hours.csv").write_bytes(
        "\ufeffGPUs;Hours\r\n1;53\r\n2;26\r\n4;16\r\n6;14\r\n8;13\r\n".encode()
    )
    lines = shell.run("yoke scale --from hours.csv --out study").out.splitlines()
    assert lines[3].split() == ["4", "3.31", "83%", "16.0", "h", "64.0", "measured"]
    assert [line.split()[::6] for line in lines[6:8]] == [["16", "predicted"], ["32", "predicted"]]
    assert lines[-1].startswith(
        "Recommended: 4 GPUs: 3.3 times as fast as 1 GPU, at 83% efficiency. 6 reach 63%"
    )
    assert study()["hours_if_left_out"] == pytest.approx(13, rel=0.1)
    assert (
        json.loads(shell.run("yoke scale --from hours.csv --min-efficiency 0.5 --json").out)[
            "recommended"
        ]
        == 8
    )
    assert "Recommended: 4 GPUs" in shell.run("yoke report study").out


def test_the_columns_that_were_read_are_named_and_two_readings_are_refused(shell):
    Path("a.csv").write_text("Cost per hour,# GPUs,Wall (h)\n3,1,40\n6,2,21\n12,4,19\n")
    done = shell.run("yoke scale --from a.csv --json")
    done.says("3 rows", "GPUs from '# GPUs' (column 2), hours from 'Wall (h)' (column 3)")
    result = json.loads(done.out)
    assert [count["hours"] for count in result["counts"][:3]] == [40, 21, 19]
    assert result["recommended"] == 2
    assert result["table"] == {
        "file": "a.csv",
        "rows": 3,
        "gpus_column": "# GPUs",
        "hours_column": "Wall (h)",
    }

    Path("b.csv").write_text("gpus,fp32 hours,bf16 hours\n1,40,20\n2,21,19\n")
    done = shell.run("yoke scale --from b.csv --out study", 2)
    done.says("'fp32 hours' (column 2) or 'bf16 hours' (column 3)", "--hours-column")
    assert not done.out and not Path("study").exists()
    assert "Recommended: 2 GPUs" in shell.run("yoke scale --from b.csv --hours-column 2").out
    chosen = shell.run("yoke scale --from b.csv --hours-column 'BF16 hours'")
    assert "Recommended: 1 GPU" in chosen.out


def test_measured_images_a_second(shell):
    Path("speeds.csv").write_text("gpus,images/s\n1,100\n2,200\n4,250\n")
    done = shell.run("yoke scale --from speeds.csv --out study")
    done.says("images a second from 'images/s'")
    assert done.out.splitlines()[2].split() == ["2", "2.00", "100%", "1.4", "h", "2.8", "measured"]
    assert "for a million images" in done.out and "Recommended: 2 GPUs" in done.out
    assert study()["counts"][2]["hours"] == pytest.approx(study()["table"]["images"] / 250 / 3600)


@pytest.mark.parametrize(
    "arguments",
    [
        *("--help", "--version", "plan --help", "doctor --help", "report --help", "scale --help"),
        *("plan", "plan --json", "plan --ranks-per-gpu 64 --json"),
        *("doctor --no-all-reduce", "doctor --no-all-reduce --json"),
        *("scale --from hours.csv", "scale --from hours.csv --json", "report run"),
    ],
)
def test_output_that_is_lost_is_a_failure(shell, arguments):
    Path("hours.csv").write_text("gpus,hours\n1,53\n2,26\n")
    shutil.copytree(ROOT / "tests/fixtures/run-format-1", "run")
    for redirection in (">/dev/full", ">&-"):
        assert (
            "cannot write to standard output" in shell.run(f"yoke {arguments} {redirection}", 1).err
        )


def test_a_file_that_cannot_be_written_is_a_failure(shell):
    Path("hours.csv").write_text("gpus,hours\n1,53\n2,26\n")
    shell.run("yoke scale --from hours.csv --out study && yoke report study && mkfifo pipe")
    before = {path: path.read_bytes() for path in Path("study").iterdir()}
    for command in ("report study", "scale --from hours.csv --out study"):
        # The limit would also keep the message from a file, so that goes through a pipe.
        limited = f"(trap '' XFSZ; ulimit -f 0; yoke {command}) 2>&1 | cat"
        assert "File too large" in shell.run(f"set -o pipefail; {limited}", 1).out
    assert before == {path: path.read_bytes() for path in Path("study").iterdir()}
    shell.run("yoke report study --out pipe", 2).says("not a regular file")
    assert Path("pipe").is_fifo()


def test_a_plan_does_not_deny_the_gpus_that_it_was_not_given(slurm):
    done = slurm().run("yoke plan", CUDA_VISIBLE_DEVICES="")
    assert "GPUs, but this process was given none" in done.err


def test_the_doctor_does_not_judge_what_it_could_not_read(slurm):
    done = slurm().run("yoke doctor --no-all-reduce", 1, YOKE_TOPOLOGY="absent.xml")
    assert re.findall(r"^not checked +(.*?) +it needs the topology", done.out, re.M) == [
        *("gres.conf", "PCIe ACS", "PCIe width")
    ]


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ("--from absent.csv", "absent.csv"),
        ("--from /", "not a readable file"),
        ("--from a.csv --hours-column a --throughput-column b", "either --hours-column"),
        ("--gpus 1,2 --gpus-column a -- trainer", "goes with --from"),
        ("--gpus 1,x -- trainer", "'1,x'"),
        ("--gpus 1,2", "no program"),
        ("--gpus 1,2 -- trainer --out run", "fresh folder"),
        ("--gpus 1,2 --gres=gpu:4 -- trainer", "leave out --gres"),
        ("--gpus 1,2 --yoke-stop-timeout 9 --gres=gpu:4 -- trainer", "leave out --gres"),
        ("--gpus 1,2 --min-efficiency 75 -- trainer", "0.75"),
        ("-- trainer", "either --gpus"),
    ],
)
def test_bad_usage(shell, arguments, phrase):
    shell.run(f"yoke scale {arguments}", 2).says(phrase)
    assert not Path("runs").exists()


def test_trials_through_slurm_outlive_one_that_fails(slurm):
    done = slurm().run(
        f"yoke scale --gpus 1,2,4,64 --seconds 0.5 --out study -p main -J trial -- {LONG}", 1
    )
    trials = study()["trials"]
    assert [trial["gpus"] for trial in trials if "failure" in trial] == [
        64
    ] and "trial on 64 GPUs: failed" in done.err
    assert [trial["gpus"] for trial in trials] == [1, 2, 4, 64]
    for trial, count in zip(trials[:3], study()["counts"][:3], strict=True):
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
    assert [(result["world_size"], result["resumed_from_step"]) for result in results] == [
        (1, 0),
        (2, 0),
    ] * 2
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


def test_a_report_names_damaged_lines_and_keeps_the_others(shell):
    shell.train(f"{TINY} --steps 12")
    Path("run/summary.json").write_text(json.dumps(summary() | {"steps": 1, "status": "running"}))
    steps = Path("run/metrics.jsonl").read_bytes().splitlines()
    times = [
        json.dumps({"step": i, "from_step": 0, "samples": i * i, "seconds": i}).encode()
        for i in (3, 8, 12)
    ]

    def report(metrics_lines, timing_lines, end):
        Path("run/metrics.jsonl").write_bytes(end.join(metrics_lines) + end)
        Path("run/timing.jsonl").write_bytes(end.join(timing_lines) + end)
        return shell.run("yoke report run"), Path("run/report.html").read_text()

    sound, page = report([steps[0], *steps[2:4], *steps[6:]], times, b"\n")
    assert not sound.err and "at step 12" in sound.out and "Images a second" in page
    steps[1], steps[4], steps[5] = b'{"step":2,"sam\xff', b"[]", steps[5] + b"\0\0" + steps[5]
    damaged, same_page = report(steps, [times[0], b'{"step":"x"}', *times[1:]], b"\r\n")
    assert "run/metrics.jsonl: left out lines 2, 5, 6," in damaged.err
    assert "run/timing.jsonl: left out line 2," in damaged.err
    assert (damaged.out, same_page) == (sound.out, page)


def test_a_trial_names_a_damaged_line_of_its_timing(shell):
    Path("program").write_text(f'trainer {TINY} --steps 2 "$@" && cp timing.jsonl "$2"')
    lines = [{"step": i, "from_step": 0, "samples": 50 * i, "seconds": i} for i in (1, 2)]
    Path("timing.jsonl").write_text("\r\n{\r\n".join(map(json.dumps, lines)) + "\r\n")
    done = shell.run("yoke scale --gpus 1 --yoke-local --out study -- sh program")
    assert "timing.jsonl: left out line 2," in done.err
    assert study()["trials"][0]["images_per_second"] == 50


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
