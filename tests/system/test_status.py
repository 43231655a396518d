"""yoke status, the time that is left, and the runs of a job array."""

import json
import re
import signal
from pathlib import Path

from harness import ROOT, TINY, metrics, summary, wait_until


def status(shell, folders, code=0):
    runs = json.loads(shell.run(f"yoke status --json {folders}", code).out)
    return {run["run"]: run for run in runs}


def test_a_live_run_is_told_from_a_killed_one_and_the_differences_are_shown(shell):
    shell.train(f"{TINY} --epochs 3 --weight-decay 0.01", out="done")
    running = {
        name: shell.start(f"exec trainer {TINY} --epochs 100000 --out {name}")
        for name in ("live", "killed", "frozen", "stopped")
    }
    for name, sent in (
        ("killed", signal.SIGKILL),
        ("frozen", signal.SIGSTOP),
        ("stopped", signal.SIGTERM),
    ):
        wait_until(lambda name=name: len(metrics(name)) > 20)
        running[name].child.send_signal(sent)
    running["stopped"].wait(75)
    wait_until(lambda: summary("live")["seconds_left"])
    shell.train("--data nowhere", out="refused", status=2)

    runs = status(shell, "done live killed frozen stopped refused")
    states = {name: name for name in runs} | {"live": "running", "refused": "not begun"}
    assert {name: run["state"] for name, run in runs.items()} == states
    done, live = runs["done"], runs["live"]
    best = max(line["eval"]["correct"] for line in metrics("done") if "eval" in line)
    assert (done["epoch"], done["best_score"], done["seconds_left"]) == (3, 100 * best / 64, None)
    assert done["loss"] == summary("done")["train_loss"] and live["samples_per_second"] > 0
    assert done["settings"] == {"epochs": "3", "weight-decay": "0.01"}
    assert live["settings"] == {"epochs": "100000", "weight-decay": None}
    assert live["seconds_left"] > 0.5 * (100000 - live["epoch"]) * 512 / live["samples_per_second"]
    assert re.search(r"img/s  \d+[a-z]\w* left", running["live"].out)

    header, *rows = shell.run("yoke status done missing live", 2).out.splitlines()
    assert [row.split()[:2] for row in rows] == [["done", "done"], ["live", "running"]]
    shell.run("yoke report done live")
    titles = re.findall(r"<th>([^<]*)", Path("done/report.html").read_text())
    assert titles[: len(header.split())] == header.split()


def test_a_run_of_the_first_release_has_a_status(shell):
    runs = status(
        shell, " ".join(str(file.parent) for file in ROOT.glob("tests/fixtures/**/summary.json"))
    )
    assert runs and all(run["step"] > 0 and run["loss"] > 0 for run in runs.values())


def test_the_sweep_example_gives_each_task_of_its_array_a_run(slurm, shell):
    cluster = slurm("--gpus 4 --cores 16 --no-plugin")
    script = f"{ROOT}/sbatch_examples/sweep.sbatch {TINY} --epochs 1"
    array = cluster.run(f"sbatch --parsable {script}").out.strip()
    wait_until(lambda: not cluster.run("squeue -h").out)
    runs = status(shell, f"runs/{array}_*")
    assert [run["settings"]["lr"] for run in runs.values()] == ["0.003", "0.01", "0.03", "0.1"]
    jobs = [summary(folder)["job"] for folder in runs]
    assert [(job["array_id"], job["array_index"]) for job in jobs] == [
        (int(array), i) for i in range(4)
    ]
    assert all(name.startswith(f"runs/{array}_{i}-") for i, name in enumerate(runs))
    assert len({job["id"] for job in jobs}) == 4 and jobs[0]["restart_count"] == 0


def test_a_task_of_an_array_finds_the_folder_that_an_earlier_release_gave_it(slurm):
    rename = 'new=$(echo runs/*); mv "$new" "runs/$SLURM_JOB_ID-${new##*-}"'
    script = f"set -e; yrun trainer {TINY} --steps 2; {rename}; yrun trainer {TINY} --steps 3"
    slurm("--gpus 4 --cores 16 --no-plugin").batch("--array=2 --gres=gpu:1", script)
    (folder,) = Path("runs").iterdir()
    assert "_" not in folder.name and summary(folder)["resumed_from_step"] == 2
