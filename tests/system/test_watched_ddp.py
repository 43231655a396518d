"""These tests cause each fault in a plain DDP script, on two nodes, and read the findings."""

import json
import re
import sys
import time
from pathlib import Path

import pytest
from harness import exhaustive, is_alive, summary
from watching import RANK_2, SCRIPT, TWO_NODES, findings, last_line, start, warnings

YRUN = f"yrun {TWO_NODES}"


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        # The script destroys its process group on the way out, so the others may fail sooner.
        ("raise", 1, f"yoke: {RANK_2} failed with ValueError: a made-up fault, in watched.py:"),
        exhaustive("crash", 139, f"yoke: {RANK_2} was ended by signal 11"),
        ("leave", 1, f"yoke: {RANK_2} exited with 0 while the others still needed it"),
        ("shape", 134, f"{RANK_2} had given another shape, float [100000], than the float [3]"),
    ],
)
def test_the_last_line_names_the_rank_at_fault(slurm, fault, status, words):
    assert words in last_line(start(slurm(), YRUN, f"ddp {fault}").wait(status))


@pytest.mark.parametrize(
    ("launcher", "fault", "finding", "place"),
    [
        (YRUN, "sleep", r"they wait in all-reduce \d+, which it has not reached", "load_shard"),
        (f"srun {TWO_NODES}", "gil", "which it has not reached", "commit_fault, with the GIL held"),
        ("yrun -N2 -n2 --gres=gpu:2", "late", "they wait in init_process_group", "load_shard"),
        exhaustive(
            YRUN, "broadcast", r"all-reduce \d+, but it is in a different collective, broad", "cast"
        ),
    ],
)
def test_the_rank_that_the_others_wait_for_is_named(slurm, launcher, fault, finding, place):
    options = "--yoke-stall=5 --yoke-timeout=6 --yoke-out=run"
    done = start(slurm(), f"{launcher} {options}", f"ddp {fault}").wait(124)
    first, own, others = done.messages[:3]
    assert f"{RANK_2} has held up the other 3 for" in first and re.search(finding, first)
    assert own.startswith("yoke:   it is in watched.py:") and own.endswith(place)
    assert fault == "late" or others.startswith("yoke:   ranks 0-1,3 are in watched.py:")
    assert re.search(r'Ranks 2:\n(.+\n)+ +File ".*watched.py"', Path("run/stacks.txt").read_text())


def test_a_frozen_rank_is_named_in_time_and_the_job_step_is_left_running(slurm):
    running = start(slurm(), f"{YRUN} --yoke-stall=5", "ddp freeze")
    ranks = running.pids(4)
    assert f"{RANK_2} is frozen" in findings(running)[0]
    assert 4 < time.monotonic() - float(Path("fault-time").read_text()) < 10
    time.sleep(6)
    assert all(map(is_alive, ranks)) and len(running.messages) == 2


def test_ranks_that_are_all_in_one_collective_point_at_the_network(slurm):
    running = start(slurm(), f"{YRUN} --yoke-stall=5", "ddp network")
    assert re.search(r"all 4 ranks .* all-reduce \d+ .* suspect the network", findings(running)[0])


def test_a_straggler_is_named_while_it_runs_and_in_the_verdict_and_report(slurm):
    running = start(slurm(), f"{YRUN} --yoke-out=run", "ddp slow")
    running.pids(4)
    assert re.search(f"{re.escape(RANK_2)} is a straggler.*data.*__getitem__", findings(running)[0])
    running.child.terminate()
    assert len(running.wait(143).messages) == 1 and "yoke: cause  " in running.err
    result = summary()
    assert (result["status"], result["stragglers"], result["global_batch"]) == ("stopped", [2], 16)
    waiting = [rank["time"]["waiting"] / result["seconds"] for rank in result["ranks"]]
    assert waiting[2] < 0.1 and min(waiting[:2] + waiting[3:]) > 0.4
    assert "watched.py on 4 ranks" in slurm().run("yoke report run").out
    assert "Samples a second" in Path("run/report.html").read_text()


def test_a_validation_on_one_rank_is_noted_once(slurm):
    done = start(slurm(), "yrun -N2 --gres=gpu:1 --yoke-stall=3", "ddp validate 2.2").wait()
    notes = [line for line in done.messages if "validate" in line or "straggler" in line]
    assert len(notes) == 1 and notes[0].startswith("yoke:   it is in")


def test_term_lets_a_script_with_workers_save(slurm):
    running = start(slurm(), YRUN, "ddp save")
    running.pids(4)
    running.child.terminate()
    assert running.wait(None).out.count("has saved") == 4 and "DataLoader worker" not in running.err


def run_with_slow_collections(shell, seconds, script):
    """Each garbage collection in the sampler releases the GIL for so long."""
    Path("collects.py").write_text(
        "import gc, random, threading, time, torch\n"
        "main, collections = threading.get_ident(), []\n"
        "def release_the_gil(phase, details):\n"
        "    if phase == 'start' and threading.get_ident() != main:\n"
        f"        collections.append(time.sleep({seconds}))\n"
        "gc.callbacks.append(release_the_gil)\n" + script
    )
    return shell.run(f"yrun --yoke-local {sys.executable} collects.py")


def test_a_garbage_collection_in_the_sampler_does_not_crash_the_program(shell):
    script = (
        "def descend(depth):\n"
        "    descend(depth - 1) if depth else time.sleep(0.002)\n"
        "gc.set_threshold(50)\n"
        "end = time.monotonic() + 4\n"
        "while time.monotonic() < end:\n"
        "    descend(900)\n"
        "    time.sleep(0.002)\n"
        "assert collections and gc.isenabled()\n"
        "gc.disable()\n"
        "time.sleep(0.5)\n"
        "assert not gc.isenabled()\n"
    )
    assert not warnings(run_with_slow_collections(shell, 0.002, script))


def test_the_sampler_leaves_the_collector_as_the_program_set_it(shell):
    """The program changes the setting whenever a collection takes the GIL from the sampler."""
    script = (
        "gc.freeze()\n"
        "gc.set_threshold(1)\n"
        "end = time.monotonic() + 4\n"
        "while time.monotonic() < end:\n"
        "    wanted = random.random() < 0.7\n"
        "    gc.enable() if wanted else gc.disable()\n"
        "    time.sleep(0.001)\n"
        "    assert gc.isenabled() == wanted\n"
        "assert collections\n"
    )
    assert not warnings(run_with_slow_collections(shell, 0.001, script))


def test_yoke_scale_times_a_script(slurm):
    command = f"yoke scale --gpus 1,2 --seconds 2 --out study --json -- {SCRIPT} ddp timed"
    trials = json.loads(slurm().run(command, GLOO_SOCKET_IFNAME="lo").out)["trials"]
    for trial in trials:
        # The script's speed follows the machine's load, so its own clock gives the range.
        times = list(map(float, Path(f"step-times-{trial['gpus']}").read_text().split()))
        batch = 4 * trial["gpus"]
        speeds = [5 * batch / (end - begin) for begin, end in zip(times, times[5:], strict=False)]
        assert 0.8 * min(speeds) < trial["images_per_second"] < 1.2 * max(speeds)
        assert summary(f"study/{trial['folder']}")["global_batch"] == batch
    assert len(trials) == 2 and "Recommended" in slurm().run("yoke report study").out
