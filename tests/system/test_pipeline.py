"""A pipeline trains as gradient accumulation does."""

import json
import re
import shutil

import pytest
import tensors
import timm
import torch
from exporting import export, write_pictures
from harness import TINY, digest, metrics, summary
from odd_model import OddModel, Residual, WritesThroughAView
from tensors import assert_same_training

EXACT = "--precision fp32 --schedule constant --warmup-epochs 0 --kernels library"


def scores(*runs):
    return [(summary(run)["eval"]["correct"], summary(run)["eval"]["total"]) for run in runs]


def test_its_gradients_are_those_of_accumulation(shell):
    # Each epoch ends with one sample, which leaves a replica and some micro-batches without any.
    flags = f"--model resnet20 --data synthetic:3x16x16:4:97 {EXACT} --global-batch 48"
    flags += " --micro-batch 6 --lr 0.0001 --clip 0.5 --augment crop,mixup --steps 4"
    shell.environment["OMP_NUM_THREADS"] = "1"  # Other counts round differently, and flip ReLUs.
    shell.train(flags, 1, "one")
    shell.train(flags, 2, "two")
    shell.train(f"{flags} --clip 0", 1, "unclipped")
    done = shell.train(f"{flags} --pipeline 3", 3, "three_stages")
    assert_same_training("one", "three_stages", within=1e-4, control="unclipped")
    assert digest(shell.train(f"{flags} --pipeline 2", 4, "two_replicas").summary)
    assert_same_training("two", "two_replicas", within=1e-4, control="unclipped")
    assert scores("one", "two") == scores("three_stages", "two_replicas")
    losses = [[line["loss"] for line in metrics(run)] for run in ("one", "three_stages")]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)
    assert done.summary["pipeline_stages"] == 3
    assert re.search(
        r"stage 0, on rank 0: conv1 to .*\n.*\n.*stage 2, on rank 2: .* to fc;", done.out
    )


def test_it_resumes_exactly_and_with_other_stages(shell):
    flags = "--model sepcnn --data synthetic:1x16x16:4:256 --precision fp32 --optimizer adamw"
    flags += " --global-batch 32 --micro-batch 8 --kernels fused"
    start = tensors.initial_weights(shell, "--data synthetic:1x16x16:4:256")
    unbroken = shell.train(f"{flags} --steps 9 --pipeline 2", 2, "unbroken").summary
    shell.train(f"{flags} --steps 3 --pipeline 2", 2, "same")
    tensors.copy_without_momentum("same", "forgetful")
    assert digest(shell.train("--steps 9", 2, "same").summary) == digest(unbroken)
    shell.train("--steps 9", 2, "forgetful")
    for steps, stages in ((3, 3), (6, 1), (9, 4)):
        shell.train(f"{flags} --steps {steps} --pipeline {stages}", stages)
    assert_same_training("unbroken", "run", start=start, within=1e-3, control="forgetful")


def test_auxiliary_heads_reach_the_last_stage(shell):
    flags = "--model googlenet --data synthetic:3x64x64:4:16 --global-batch 8 --micro-batch 4"
    shell.train(f"{flags} {EXACT} --steps 1 --pipeline 3", 3)
    gradients = tensors.momentum("run")
    assert all(each.any() for each in gradients.values()) and "aux1.fc2.weight" in gradients


def small_vit():
    sizes = {"img_size": 32, "embed_dim": 16, "depth": 2, "num_heads": 2}
    return timm.create_model("vit_tiny_patch16_224", num_classes=3, **sizes)


@pytest.mark.parametrize(
    ("build", "stages"), [(OddModel, 4), (Residual, 4), (WritesThroughAView, 4), (small_vit, 3)]
)
def test_an_exported_model_is_cut_too(shell, build, stages):
    torch.manual_seed(0)
    export(build())
    write_pictures(count=8)
    flags = f"--model model.pt2 --data data {EXACT} --optimizer sgd --val-fraction 0.25"
    flags += " --global-batch 9 --micro-batch 3 --steps 3"
    shell.train(flags, 1, "one")
    shell.train(f"{flags} --pipeline {stages}", stages)
    assert_same_training("one", "run", within=1e-4)
    assert summary()["eval"]["loss"] == pytest.approx(summary("one")["eval"]["loss"], rel=1e-4)


def test_a_model_that_does_not_fit_one_rank_trains_on_several(shell):
    # The weights of resnet50 alone take 90 MiB, and its gradients and momentum as much each.
    flags = "--model resnet50 --data synthetic:3x32x32:4:32 --global-batch 16 --precision fp32"
    flags += " --gpu-memory-limit 128M"
    shell.train(f"{flags} --steps 1", status=2).says("128 MiB", "--pipeline")
    shell.train(f"{flags} --steps 1 --pipeline 2", 2, status=2).says("out of memory")
    done = shell.train(f"{flags} --steps 1 --pipeline 4", 4)
    assert all(int(each) <= 128 for each in re.findall(r"micro-batch, (\d+) MiB", done.out))
    result = shell.train(f"{flags} --steps 2", 4).summary
    assert (result["resumed_from_step"], result["status"]) == (1, "done") and digest(result)


def test_a_frozen_stage_needs_no_optimizer(shell):
    flags = f"{TINY} {EXACT} --global-batch 64 --micro-batch 16 --freeze backbone --steps 3"
    shell.train(flags, 1, "one")
    shell.train(f"{flags} --pipeline 3 --trace", 3)
    assert_same_training("one", "run", within=1e-5)
    with open("run/trace.json") as file:
        assert "waiting" in {event["name"] for event in json.load(file)["traceEvents"]}


def test_too_many_stages_are_refused(shell):
    shell.train(f"{TINY} --pipeline 4", 4, status=2).says("--pipeline 4", "at most 3 stages")


def test_each_node_holds_whole_pipelines(slurm):
    trainer = f"trainer {TINY} --steps 2 --pipeline"
    done = slurm().run(f"srun -N2 --gres=gpu:2 {trainer} 2 --out run")
    assert "pipe   2 replicas of 2 stages\n" in done.out
    done = slurm().run(f"srun -N2 --gres=gpu:1 {trainer} 2 --out apart")
    assert "activations cross the network" in done.out


def test_a_resume_may_give_the_stages_to_other_ranks(slurm):
    trainer = f"trainer --model resnet20 --data synthetic:3x16x16:4:128 {EXACT} --pipeline 2"
    trainer += " --global-batch 32 --micro-batch 8"
    srun = "srun -N2 -n4 --gres=gpu:2"
    slurm().run(f"{srun} {trainer} --steps 2 --out run")
    shutil.copytree("run", "same")
    slurm().run(f"{srun} {trainer} --steps 3 --out same")
    done = slurm().run(f"{srun} -m cyclic {trainer} --steps 3 --out run")
    assert "stage 1, on rank 2" in done.out
    resumed, same = tensors.weights("run"), tensors.weights("same")
    assert [name for name in same if not (resumed[name] == same[name]).all()] == []
