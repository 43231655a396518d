"""The trainer's results do not depend on the number of ranks."""

import json
import re
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tensors
from harness import BUILD, TINY, digest, metrics, summary
from safetensors.numpy import save_file
from tensors import assert_same_training, distance, initial_weights, weights

EXACT = "--precision fp32 --schedule constant --warmup-epochs 0"


def test_srun_alone_makes_one_world_on_two_nodes(slurm):
    done = slurm().run("srun -N2 --gres=gpu:2 trainer --model mlp --epochs 1")
    (folder,) = Path("runs").iterdir()
    result = summary(folder)
    assert [(rank["host"], rank["gpu"][6], rank["batch"]) for rank in result["ranks"]] == [
        (host, gpu, 64) for host in ("n1", "n2") for gpu in "12"
    ]
    expected = {
        "format": 1,
        "status": "done",
        "world_size": 4,
        "device": "cpu",
        "backend": "ucx",
        "global_batch": 256,
    }
    expected |= {
        "peak_lr": 0.08,
        "steps": 235,
        "samples_seen": 60000,
        "resumed_from_step": 0,
        "skipped_files": [],
    }
    assert result.items() >= expected.items()
    assert result["eval"]["total"] == 10000 and result["eval"]["correct"] > 8200
    assert digest(result)
    assert [line["step"] for line in metrics(folder)] == list(range(1, 236))
    assert metrics(folder)[-1]["eval"]["correct"] == result["eval"]["correct"]
    assert "0.02 x 256/64 = 0.08" in done.out and "\033" not in done.out


def test_a_terminal_gets_a_progress_bar(slurm):
    done = slurm().run(f"script -qec 'srun --gres=gpu:2 trainer {TINY} --epochs 1' /dev/null")
    assert re.search(r"epoch 1/1 \[=* *\]", done.out) and "\033[A" in done.out


def test_mlp_agrees_on_any_ranks_and_with_a_plain_loop(shell):
    tensors.write_idx("data", 2000, 100)
    start = initial_weights(shell, "--model mlp --data data")
    flags = f"--model mlp --data data {EXACT} --global-batch 96 --steps 20"
    for ranks in (1, 2, 3):
        shell.train(f"{flags} --lr 0.02", ranks, f"on{ranks}")
    shell.train(f"{flags} --lr 0.02 --micro-batch 20", 2, "accumulated")
    shell.train(f"{flags} --lr 0.022", 1, "wrong")
    others = ("on2", "on3", "accumulated")
    assert_same_training("on1", *others, start=start, within=5e-4, control="wrong")

    pixels, labels = tensors.fashion(2000)
    pixels = pixels.reshape(2000, -1) / 255
    save_file(
        {
            "x": ((pixels - pixels.mean()) / pixels.std()).astype(np.float32),
            "y": labels.astype(np.int64),
        },
        "fed",
    )
    Path("plain").mkdir()
    shell.run("plain_loop initial/model.safetensors fed plain/model.safetensors")
    assert_same_training("plain", "on1", *others, start=start, within=5e-4, control="wrong")


def test_sepcnn_with_augmentation_agrees_on_any_ranks(shell):
    # The 20 steps reach into a third epoch, and each epoch ends with a short batch.
    tensors.write_idx("data", 300, 50)
    flags = f"--data data {EXACT} --global-batch 47 --lr 0.001 --steps 20"
    results = [
        shell.train(f"{flags} --augment crop,flip,cutout", n, f"on{n}").summary
        for n in (1, 2, 3, 5)
    ]
    assert results[0]["parameters"] == 184234
    assert {(result["samples_seen"], result["eval"]["total"]) for result in results} == {
        (2 * 300 + 6 * 47, 50)
    }
    shell.train(flags, 1, "unaugmented")
    start = initial_weights(shell, "--data data")
    assert_same_training(
        "on1", "on2", "on3", "on5", start=start, within=5e-3, control="unaugmented"
    )


def test_sync_bn_agrees_with_one_rank_even_where_a_rank_has_no_sample(shell):
    def one_step(flags, ranks, out):
        shell.train(
            f"--model resnet20 --data synthetic:3x16x16:4:64 {EXACT} --steps 1 {flags}", ranks, out
        )
        return out

    # After one step, the momentum is the gradient.
    controls = {23: one_step("--global-batch 23", 2, "unsynchronized")}
    for batch, counts in ((23, (2, 3, 5)), (2, (3,))):
        flags = f"--global-batch {batch}"
        alone = one_step(f"{flags} --sync-bn", 1, f"alone{batch}")
        libtorchs = one_step(flags, 1, f"libtorch{batch}")
        assert_same_training(libtorchs, alone, within=1e-2, control=controls.get(batch))
        assert distance(weights(libtorchs), weights(alone), lambda name: "running_" in name) < 1e-4
        spread = [one_step(f"{flags} --sync-bn", n, f"on{n}of{batch}") for n in counts]
        assert_same_training(alone, *spread, within=1e-4, control=controls.get(batch))


def test_gradients_at_fixed_weights_agree_on_any_ranks(shell):
    """This also exercises the comparisons that the GPU tests make against a noise floor."""
    flags = "--model resnet20 --data synthetic:3x8x8:4:40 --precision fp32 --sync-bn"
    flags += " --global-batch 16 --epochs 1 --lr 1e-30"
    for ranks, out in ((1, "alone"), (1, "again"), (2, "spread")):
        shell.train(f"{flags} --augment crop,flip", ranks, out)
    shell.train(f"{flags} --augment none", 1, "wrong")
    for compare in (partial(assert_same_training, within=1e-4), tensors.assert_same_deep_gradients):
        compare("alone", "spread", repeat="again", control="wrong")
        with pytest.raises(AssertionError, match="and the bound"):
            compare("alone", "wrong", repeat="again", control="wrong")
        with pytest.raises(AssertionError, match="too noisy"):
            compare("alone", "wrong", repeat="wrong", control="wrong")
        with pytest.raises(AssertionError, match="the control again"):
            compare("alone", "spread", repeat="again", control="again")


def test_a_short_last_batch_under_batch_norm(shell):
    # resnet18 reduces these images to one pixel, so one sample gives batch norm one value.
    result = shell.train(
        "--model resnet18 --data synthetic:3x16x16:3:17 --batch-per-gpu 8 --epochs 1 --lr 0.001", 2
    ).summary
    assert (result["steps"], result["samples_seen"]) == (2, 17)
    assert digest(result) and all(np.isfinite(tensor).all() for tensor in weights("run").values())


def test_the_exported_model_scores_as_the_run_did(shell):
    flags = "--model resnet20 --data synthetic:1x8x8:4:803 --batch-per-gpu 16 --epochs 2"
    result = shell.train(f"{flags} --precision fp32", 3).summary
    assert result["eval"]["total"] == 101
    scored = shell.train("--evaluate --precision fp32", 2).out
    assert f"({result['eval']['correct']} of 101), loss {result['eval']['loss']:.4f}" in scored


@pytest.mark.parametrize(
    "flags",
    [
        "--optimizer adam",
        "--optimizer adamw",
        "--nesterov --compress bf16",
        "--precision fp16",
        "--precision bf16 --momentum 0 --lr 0.2",
    ],
)
def test_each_optimizer_and_precision_learns(shell, flags):
    tensors.write_idx("data", 3000, 300)
    result = shell.train(
        f"--model mlp --data data --batch-per-gpu 32 --epochs 2 {flags}", 2
    ).summary
    assert result["eval"]["correct"] > 210 and digest(result)


def test_fp16_skips_the_steps_that_overflow(shell):
    shell.train(f"{TINY} --precision fp16 --batch-per-gpu 1 --lr 0.02 --steps 40")
    state = tensors.load("run/checkpoints/step-000000040/tensors.safetensors")
    assert state["optimizer.loss_scale"] < 65536 and all(
        np.isfinite(tensor).all() for tensor in state.values()
    )


def test_the_automatic_batch_fits_and_leaves_the_weights_alone(shell):
    flags = (
        f"--model resnet20 --data synthetic:3x32x32:4:2048 {EXACT} --steps 1 --gpu-memory-limit 48M"
    )
    done = shell.train(f"{flags} --batch-per-gpu auto", 2, "auto")
    chosen = done.summary["ranks"][0]["batch"]
    assert chosen <= 16 and f"{chosen} is the fastest" in done.out
    assert digest(shell.train(f"{flags} --batch-per-gpu {chosen}", 2, "fixed").summary) == digest(
        done.summary
    )
    assert distance(weights("auto"), weights("fixed")) == 0

    (fits,) = re.findall(
        r"; (\d+) fits", shell.train(f"{flags} --batch-per-gpu 256", 2, "large", 2).says("256").err
    )
    shell.train(f"{flags} --batch-per-gpu {fits}", 2, "advised")
    result = shell.train(f"{flags} --global-batch 101", 2, "accumulated").summary
    assert result["micro_batch"] <= 26 and result["samples_seen"] == 101


def peak_memory(shell, flags, out):
    """Trains on one CPU rank, and returns its peak resident memory in MiB as the kernel saw it."""
    # A child starts with its parent's peak, so the parent is a bare Python and not pytest.
    Path("measure.py").write_text(
        "import resource, subprocess, sys\n"
        "subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)\n"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)\n"
    )
    command = f"yrun --yoke-local -n1 trainer {flags} --out {out}"
    return int(shell.run(f"{sys.executable} -IS measure.py {command}").out) / 1024


def test_a_cpu_ranks_memory_stays_under_its_cap(shell):
    # The cap is on tensors. A tiny batch shows what the libraries and the data take besides, and
    # the slack is for the gaps that malloc leaves.
    cap, slack = 32, 16
    flags = f"--model resnet20 --data synthetic:3x32x32:4:64 {EXACT} --steps 1"
    most = peak_memory(shell, f"{flags} --global-batch 1", "tiny") + cap + slack
    flags += " --global-batch 64"
    assert peak_memory(shell, f"{flags} --gpu-memory-limit {cap}M", "capped") < most
    assert peak_memory(shell, flags, "uncapped") > most + cap
    assert summary("capped")["samples_seen"] == 64


def test_ranks_that_share_a_gpu_train(slurm):
    flags = f"{TINY} --epochs 1 --gpu-memory-limit 64M --out run"
    slurm().run(f"yrun --gres=gpu:2 --yoke-ranks-per-gpu=2 trainer {flags}")
    assert [rank["gpu"][6] for rank in summary()["ranks"]] == list("1122") and digest(summary())


def test_a_flag_beats_its_variable_and_then_the_config_file(shell):
    Path("settings").write_text(
        "model = mlp\nlr = 0.1\nepochs = 3\nseed = 4\nglobal-batch = 10\ndata = synthetic:1x4x4:2\n"
    )
    done = shell.run(
        "yrun --yoke-local -n2 trainer --config settings --dry-run --epochs 5 --batch-per-gpu 64",
        TRAINER_EPOCHS="4",
        TRAINER_SEED="9",
    )
    expected = {
        "model": "mlp",
        "epochs": 5,
        "seed": 9,
        "global_batch": 128,
        "peak_lr": 0.2,
        "classes": ["0", "1"],
    }
    assert json.loads(done.out).items() >= expected.items()
    assert not Path("runs").exists()


def test_a_loss_that_turns_nan_stops_the_run_with_advice(shell):
    done = shell.train(f"{TINY} --lr 1e9", 2, status=1).says("NaN", "--lr")
    assert done.summary["status"] == "failed" and not Path("run/model.safetensors").exists()


@pytest.mark.parametrize(
    ("flags", "phrases"),
    [
        ("--nope", ["unknown flag --nope"]),
        ("--model vgg", ["'vgg'", "resnet18"]),
        ("--cuda-graph on", ["--cuda-graph on needs a GPU"]),
        ("--data absent", ["absent"]),
        ("--data data", ["train-images-idx3-ubyte.gz", "damaged"]),
        ("--init data/train-labels-idx1-ubyte.gz", ["not a safetensors file"]),
        ("--out /proc/run", ["/proc/run"]),
    ],
)
def test_bad_input_is_one_message_for_all_ranks(slurm, flags, phrases):
    tensors.write_idx("data", 100, 10, compress=True)
    cut = Path("data/train-images-idx3-ubyte.gz")
    cut.write_bytes(cut.read_bytes()[:-1000])
    slurm().run(f"srun -N2 --gres=gpu:2 trainer {flags}", 2).says(*phrases)


def test_granted_gpus_that_cuda_cannot_use_are_one_message(slurm):
    # Where there are real GPUs, CUDA is shown none of them.
    command = "yrun -N2 --gres=gpu:2 env CUDA_VISIBLE_DEVICES= trainer --device auto"
    slurm().run(command, 1).says("GPU 0000:01:00.0", "--device cpu")


def test_without_the_default_data_the_message_has_both_ways_out(shell):
    hide = "mount -t tmpfs none /usr/share/datasets"
    hidden = f"unshare -rm sh -c '{hide} && exec yrun --yoke-local -n2 trainer'"
    done = shell.run(hidden, 2).says("apt-get install dataset-fashion-mnist")
    shell.run(done.messages[0].rsplit(": ", 1)[1] + " --steps 1")


def test_the_trainer_finds_its_module_when_a_library_stands_in_for_dlopen(shell):
    shell.run(
        f"LD_PRELOAD={BUILD}/tests/elsewhere/libother_dlopen.so trainer {TINY} --steps 1 --out run"
    )
    assert summary()["status"] == "done"


def test_a_batch_above_the_data_and_a_tiny_batch_norm_are_named(shell):
    done = shell.train("--model resnet20 --data synthetic:3x8x8:2:8 --epochs 3", 2)
    assert (done.summary["global_batch"], done.summary["peak_lr"]) == (8, 0.1 * 8 / 128)
    assert "lowered from 256 to the size of the data" in done.out
    assert "only 3 training steps" in done.err and "only 4 samples at a time" in done.err
    assert "batch norm" not in shell.train(f"{TINY} --global-batch 2 --steps 1", out="mlp").err


def test_a_memory_limit_above_the_machines_is_lowered(shell):
    done = shell.train(f"{TINY} --steps 1 --gpu-memory-limit 100t")
    assert "--gpu-memory-limit is above" in done.err and done.summary["micro_batch"] == 64
