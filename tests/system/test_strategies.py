"""Local SGD, Adasum, the parameter server and the size of the buckets."""

import os
import re
import signal
from functools import partial

import numpy as np
import pictures
import pytest
import tensors
from harness import TINY, digest, metrics, summary, trainer_pids, wait_until
from safetensors.numpy import save_file
from tensors import assert_same_training, initial_weights
from watching import frozen

MLP = "--model mlp --data data"
EXACT = f"{MLP} --precision fp32 --schedule constant --warmup-epochs 0"
LONG = "--model mlp --data synthetic:1x8x8:4:65536 --precision fp32 --batch-per-gpu 8"
WAYS = ["--strategy local --sync-every 5", "--reduce adasum", "--strategy async", "--pipeline 2"]


@pytest.fixture
def start(shell):
    tensors.write_idx("data", 1000, 100)
    return initial_weights(shell, MLP)


def test_local_sgd_at_one_step_is_the_all_reduce(shell, start):
    # The epoch ends with a batch of one sample, which leaves two ranks without any.
    flags = f"{EXACT} --global-batch 111 --lr 0.05 --momentum 0 --steps 14"
    shell.train(flags, 3, "summed")
    assert digest(shell.train(f"{flags} --strategy local --sync-every 1", 3, "local").summary)
    shell.train(f"{flags} --strategy local --sync-every 5", 3, "drifting")
    assert_same_training("summed", "local", start=start, within=5e-4, control="drifting")


def test_local_sgd_sends_once_in_so_many_steps_and_saves_only_then(shell, start):
    flags = f"{EXACT} --global-batch 20 --momentum 0 --steps 48"
    summed = shell.train(flags, 2, "summed").summary
    flags += " --strategy local --sync-every 8 --compress bf16"
    local = shell.train(f"{flags} --checkpoint-every 13", 2).summary
    sent = [result["ranks"][1]["bytes_per_step"] for result in (summed, local)]
    assert sent[0] / sent[1] == pytest.approx(16, rel=0.1)
    saved = sorted(int(each.name[5:]) for each in tensors.last_checkpoint("run").parent.iterdir())
    assert saved == [32, 40, 48]
    shell.train(flags.replace("48", "16"), 2, "resumed")
    assert digest(shell.train(flags, 2, "resumed").summary) == digest(local)


def adasum(shell, updates):
    """Takes each rank's layers, and returns their combination."""
    named = {f"{r}.{i}": layer for r, own in enumerate(updates) for i, layer in enumerate(own)}
    save_file({name: layer.astype(np.float32) for name, layer in named.items()}, "updates")
    shell.run(f"yrun --yoke-local -n{len(updates)} adasum_rank updates combined")
    first, *others = (tensors.load(f"combined.{rank}") for rank in range(len(updates)))
    assert all(tensors.distance(first, other) == 0 for other in others)
    return [first[str(i)] for i in range(len(first))]


def adasum_in_numpy(updates):
    def pair(a, b):
        return (1 - a @ b / (2 * a @ a)) * a + (1 - a @ b / (2 * b @ b)) * b

    while len(updates) > 1:
        extra = len(updates) - 2 ** int(np.log2(len(updates)))
        pairs = extra or len(updates) // 2
        updates = [
            *(pair(*updates[2 * i : 2 * i + 2]) for i in range(pairs)),
            *updates[2 * pairs :],
        ]
    return updates[0]


@pytest.mark.parametrize("ranks", [2, 3, 7])
def test_adasum_adds_orthogonal_updates_and_averages_equal_ones(shell, ranks):
    noise = np.random.default_rng(0)
    common = noise.normal(size=1000)
    updates = [
        [
            common * (np.arange(1000) % ranks == rank),
            common[:77],
            common[:5] * (rank == 1),
            common[:300] + noise.normal(size=300),
        ]
        for rank in range(ranks)
    ]
    orthogonal, equal, alone, general = adasum(shell, updates)
    assert orthogonal == pytest.approx(common, abs=1e-6)
    assert equal == pytest.approx(common[:77], abs=1e-5)
    assert alone == pytest.approx(common[:5], abs=1e-6)
    assert general == pytest.approx(adasum_in_numpy([own[3] for own in updates]), abs=1e-5)


def test_adasum_learns_with_a_learning_rate_that_is_not_scaled(shell):
    result = shell.train("--model mlp --precision fp32 --epochs 1 --reduce adasum", 3).summary
    assert result["peak_lr"] == 0.02 and result["eval"]["correct"] > 8200 and digest(result)


@pytest.mark.parametrize("optimizer", ["sgd --nesterov --clip 0.5", "adamw"])
def test_one_asynchronous_rank_is_the_plain_step(shell, start, optimizer):
    flags = f"{MLP} --precision fp32 --optimizer {optimizer} --weight-decay 0.1 --micro-batch 40"
    shell.train(f"{flags} --steps 20", 1, "plain")
    shell.train(f"{flags} --steps 20 --weight-decay 0", 1, "wrong")
    shell.train(f"{flags} --steps 7 --strategy async")
    result = shell.train(f"{flags} --steps 20").summary
    assert (result["strategy"], result["staleness"]) == ("async", {"mean": 0, "max": 0})
    assert_same_training("plain", "run", start=start, within=1e-4, control="wrong")
    assert_same_training("plain", "run", within=1e-4)
    losses = [[line["loss"] for line in metrics(run)] for run in ("run", "plain")]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def test_asynchronous_ranks_train_on_each_sample_once(shell, start):
    # With fixed weights, the losses tell the samples. A momentum near 1 adds up the gradients.
    flags = f"{EXACT} --global-batch 96 --lr 1e-30 --momentum 0.999999 --epochs 2"
    shell.train(flags, 3, "plain")
    shell.train(f"{flags} --strategy async --steps 5", 3)
    assert shell.train(flags, 3).summary["samples_seen"] == 2000
    losses = [[line["loss"] for line in metrics(run)] for run in ("run", "plain")]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)
    assert tensors.distance(tensors.momentum("plain"), tensors.momentum("run")) < 1e-3


def test_asynchronous_ranks_learn(shell):
    result = shell.train("--model mlp --precision fp32 --epochs 1 --strategy async", 3).summary
    assert result["eval"]["correct"] > 8200 and digest(result)


def start_long_run(shell, ranks, flags):
    running = shell.start(f"exec yrun --yoke-local -n{ranks} trainer {LONG} --out run {flags}")
    wait_until(lambda: running.child.poll() is not None or metrics())
    return running


def test_fast_ranks_take_more_and_the_staleness_is_bounded(shell):
    running = start_long_run(shell, 3, "--strategy async --max-staleness 2 --epochs 1000")
    for _ in range(5):
        with frozen(trainer_pids()[2]):
            pass
        wait_until(partial(lambda steps: len(metrics()) > steps, len(metrics())))
    running.child.terminate()
    running.wait(75)
    result = summary()
    assert 1 <= result["staleness"]["mean"] <= result["staleness"]["max"] <= (2 + 1) * 2
    assert result["samples_seen"] == 24 * result["steps"]
    assert sum(rank["samples"] for rank in result["ranks"]) == result["samples_seen"]
    speeds = [rank["images_per_second"] for rank in result["ranks"]]
    assert sum(speeds) == pytest.approx(result["images_per_second"])
    assert f"speed  {sum(speeds):.0f} img/s ({speeds[0]:.0f} + " in running.out


@pytest.mark.parametrize("way", WAYS)
def test_each_way_stops_resumes_and_names_a_dead_rank(shell, way):
    running = start_long_run(shell, 4, f"{way} --epochs 1000")
    os.kill(trainer_pids()[3], signal.SIGUSR1)
    running.wait(75)
    stopped = summary()
    assert digest(stopped) and stopped["verdict"]["lines"][0] in running.out

    running = shell.start("exec yrun --yoke-local -n4 trainer --out run")
    wait_until(lambda: len(metrics()) > stopped["steps"])
    os.kill(trainer_pids()[2], signal.SIGKILL)
    assert re.search("trainer: rank 2 on .* has died", running.wait(None, seconds=20).err)

    plain = "--strategy allreduce --reduce sum --pipeline 1"
    steps = len(metrics()) + 20
    result = shell.train(f"{plain} --steps {steps}", 3).summary
    assert result["resumed_from_step"] >= stopped["steps"] and result["status"] == "done"
    assert [line["step"] for line in metrics()] == list(range(1, steps + 1))


@pytest.mark.parametrize("way", WAYS)
def test_each_way_leaves_out_a_bad_file(shell, way):
    pictures.fill("data", 40)
    with open("data/red/0.jpg", "r+b") as file:
        file.truncate(300)
    flags = f"{pictures.SMALL} --data data --val-fraction 0 --epochs 2 {way}"
    result = shell.train(flags, 2).summary
    assert (result["samples_seen"], len(result["skipped_files"])) == (2 * 119, 1)
    assert sum(rank["samples"] for rank in result["ranks"]) == 2 * 119


def test_the_size_of_the_buckets_is_tuned_once_and_changes_no_weight(shell):
    flags = "--model mlp --data synthetic:1x28x28:4:4096 --precision fp32 --global-batch 48"
    flags += " --checkpoint-every 15"
    plain = shell.train(f"{flags} --steps 160", 3, "plain").summary
    assert digest(shell.train(f"{flags} --steps 160 --bucket-size 1K", 3, "set").summary) == digest(
        plain
    )
    done = shell.train(f"{flags} --steps 150 --bucket-size auto", 3)
    size = done.summary["tuned_bucket_bytes"]
    assert f"bucket {size >> 10} KiB is the best of 6 sizes" in done.out
    done = shell.train(f"{flags} --steps 160 --bucket-size auto", 3)
    assert f"bucket {size >> 10} KiB, as tuned before" in done.out
    assert digest(done.summary) == digest(plain)


def test_a_combination_that_is_not_supported_is_refused_once(shell):
    done = shell.train(f"{TINY} --strategy async --sync-bn", 2, status=2)
    done.says("--sync-bn is not supported together with --strategy async")
