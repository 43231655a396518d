"""These tests cause the faults under Lightning and the Hugging Face Trainer, on two nodes.

The frameworks are slow to import, so one job step lives through all the faults that can pass. The
other faults are caused under plain DDP in every run of the tests, and here only on request.
"""

import re
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from harness import exhaustive, summary, wait_until
from watching import RANK_2, TWO_NODES, findings, frozen, last_line, node_of, start

YRUN = "yrun -N2 --gres=gpu:1"
RANK_1 = r"rank 1 on n2 \(GPU 0000:01:00.0\)"

pytestmark = pytest.mark.parametrize("framework", ["lightning", exhaustive("transformers")])


@contextmanager
def told(fault):
    Path(fault).touch()
    yield
    Path(fault).unlink()


def test_faults_that_pass_are_named_in_turn_and_term_lets_the_script_save(slurm, framework):
    running = start(slurm(), f"{YRUN} --yoke-stall=6 --yoke-out=run", f"{framework} as-told")
    rank = running.pids(2)[1]
    for fault, finding in (
        # This comes first, since a rank that hangs again and again is a straggler too.
        (told("slow"), f"{RANK_1} is a straggler.* __getitem__"),
        (told("sleep"), f"{RANK_1} has held up .* not reached\n.* it is in .* sleep_while_told\n"),
        (told("gil"), f"{RANK_1} has held up .* not reached\n.* it is in .*, with the GIL held"),
        (frozen(rank), f"{RANK_1} is frozen"),
        (frozen(*node_of([rank])), "node n2 is frozen or cut off"),
    ):
        before = len(running.err)
        with fault:
            findings(running, len(running.messages) + 1)
        assert re.search(finding, running.err[before:]), running.err
        Path("step").unlink()
        wait_until(Path("step").exists)
        time.sleep(2)  # The watch must hear that the ranks have gone on.
    # Lightning's handler begins with a broadcast, which must not meet a step's collectives.
    Path("pause").touch()
    wait_until(lambda: running.out.count("has paused") == 2)
    running.child.terminate()
    assert running.wait(3).out.count("has saved") == 2 and "yoke: cause  " in running.err
    assert (summary()["status"], summary()["stragglers"]) == ("stopped", [1])


@pytest.mark.exhaustive
def test_an_exception_is_named(slurm, framework):
    done = start(slurm(), YRUN, f"{framework} raise").wait(1)
    assert re.match(f"yoke: {RANK_1} failed with ValueError: a made-up fault", last_line(done))


@pytest.mark.exhaustive
def test_another_shape_is_named(slurm, framework):
    # Gloo aborts a rank, so this takes four, of which enough survive to tell their shapes.
    done = start(slurm(), f"yrun {TWO_NODES}", f"{framework} shape").wait(134)
    assert f"{RANK_2} had given another shape, float [100000]" in last_line(done)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        ("broadcast", f"{RANK_1} has held up .* different collective, broadcast"),
        ("network", "all 2 ranks have been inside all-reduce .* suspect the network"),
    ],
)
def test_a_hang_for_good_is_named_and_the_timeout_ends_it(slurm, framework, fault, finding):
    done = start(slurm(), f"{YRUN} --yoke-timeout=8", f"{framework} {fault}").wait(124)
    assert re.search(f"--yoke-timeout has passed: {finding}", last_line(done)), done.err
