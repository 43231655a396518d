"""These tests start torchrun and Accelerate's launcher, bare and behind wrappers."""

import sys
from pathlib import Path

import pytest
from harness import BUILD, with_python
from watching import TWO_NODES

# A worker that needs no PyTorch starts at once. The launchers have met before it does.
WORKER = """import json, os
names = "RANK LOCAL_RANK WORLD_SIZE SLURMD_NODENAME CUDA_VISIBLE_DEVICES ACCELERATE_MIXED_PRECISION"
env = {name: os.environ.get(name) for name in names.split()}
print(json.dumps({"rank": int(env["RANK"]), "env": env}) + "\\n", end="")
"""
CONFIG = """compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
mixed_precision: bf16
num_machines: 1
machine_rank: 0
num_processes: 8
use_cpu: false
"""


@pytest.fixture(autouse=True)
def worker():
    Path("worker.py").write_text(WORKER)


def places(done):
    names = ("SLURMD_NODENAME", "RANK", "LOCAL_RANK", "WORLD_SIZE")
    return [" ".join(rank["env"][name] for name in names) for rank in done.ranks()]


EVEN = ["n1 0 0 4", "n1 1 1 4", "n2 2 0 4", "n2 3 1 4"]


@pytest.mark.trainer
@pytest.mark.parametrize(
    "command",
    [
        f"yrun {TWO_NODES} torchrun worker.py",
        f"salloc {TWO_NODES} --ntasks-per-node=2 yrun bash -lc 'cd . && {sys.executable} -u -m "
        "torch.distributed.run worker.py'",
        f"srun --yoke {TWO_NODES} env A=1 torchrun worker.py",
    ],
)
def test_torchrun_runs_once_on_each_node(slurm, command):
    done = slurm().run(command, **with_python(slurm()))
    assert places(done) == EVEN
    assert {rank["env"]["CUDA_VISIBLE_DEVICES"] for rank in done.ranks()} == {"0,1"}


@pytest.mark.trainer
def test_torchrun_on_unequal_nodes_with_its_other_rendezvous(slurm):
    cluster = slurm("--gpus 2,1")
    command = "yrun -G3 torchrun --rdzv-backend=c10d --local-addr=127.0.0.1 worker.py"
    ranks = cluster.run(command, **with_python(cluster)).ranks()
    assert [rank["rank"] for rank in ranks] == [0, 1, 2]
    assert sorted(rank["env"]["SLURMD_NODENAME"] for rank in ranks) == ["n1", "n1", "n2"]


@pytest.mark.trainer
def test_accelerates_config_file_holds_but_for_the_counts(slurm):
    Path("config.yaml").write_text(CONFIG)
    command = f"yrun {TWO_NODES} accelerate launch --config_file config.yaml worker.py 'a b'"
    done = slurm().run(command, **with_python(slurm()))
    assert places(done) == EVEN and "not told" not in done.err
    assert {rank["env"]["ACCELERATE_MIXED_PRECISION"] for rank in done.ranks()} == {"bf16"}


@pytest.mark.trainer
def test_a_launcher_that_only_the_run_reveals_is_warned_of(slurm):
    command = """yrun -N1 --gres=gpu:2 sh -c '$LAUNCHER --standalone worker.py'"""
    done = slurm().run(command, LAUNCHER="torchrun", **with_python(slurm()))
    assert done.err.count("each rank has started a torchrun of its own") == 1


@pytest.fixture
def echoes(slurm):
    """Runs a command in which the launchers only print what they were given."""
    for name in ("torchrun", "accelerate", "mpirun"):
        Path(name).write_text('#!/bin/sh\necho "$SLURMD_NODENAME $PET_NPROC_PER_NODE $*"\n')
        Path(name).chmod(0o755)

    def run(command, status=0, site=""):
        path = f"{Path.cwd()}:{slurm(site).environment['PATH']}"
        return slurm(site).run(command, status, PATH=path, MASTER_ADDR="head", MASTER_PORT="1234")

    return run


@pytest.mark.parametrize(
    "program",
    [
        "accelerate launch",
        "nice -n1 accelerate launch",
        "sh -c 'true; accelerate launch \"$@\"' sh",
    ],
)
def test_accelerate_gets_its_options_before_the_users(echoes, program):
    done = echoes(f"yrun {TWO_NODES} {program} --num_processes 2 a.py")
    assert sorted(done.out.splitlines()) == [
        f"n{node + 1} 2 launch --num_machines 2 --machine_rank {node} --num_processes 4 "
        "--main_process_ip head --main_process_port 1234 --num_processes 2 a.py"
        for node in (0, 1)
    ]


def test_a_script_with_a_launcher_is_warned_of_and_the_cure_works(echoes):
    Path("run.sh").write_text("# not mpirun\nset -e\ntorchrun a.py\n")
    done = echoes(f"yrun {TWO_NODES} bash run.sh")
    assert len(done.out.splitlines()) == 4 and done.err.count("--yoke-gpus-per-rank=all") == 1
    done = echoes(f"yrun {TWO_NODES} --yoke-gpus-per-rank=all bash run.sh")
    assert sorted(done.out.splitlines()) == ["n1 2 a.py", "n2 2 a.py"]
    assert "torchrun" not in done.err


def test_accelerate_gets_no_empty_options_where_its_rank_is_not_placed(echoes):
    done = echoes(f"yrun -N1 --gres=gpu:2 --bcast={Path.cwd()}/copy accelerate launch a.py")
    assert done.out.split() == ["n1", "launch", "a.py"] and "not told" in done.err


def test_a_launcher_without_slurm(echoes):
    assert echoes("CUDA_VISIBLE_DEVICES= yrun --yoke-local -n3 torchrun a.py").out == " 3 a.py\n"


@pytest.mark.parametrize(
    ("command", "warning"),
    [
        (f"yrun {TWO_NODES} torchrun --standalone a.py", "each of the 2 nodes trains alone"),
        (f"srun --yoke {TWO_NODES} accelerate launch a.py", "not told of the other nodes"),
        (f"yrun {TWO_NODES} bash -c 'mpirun a.py'", "mpirun starts processes of its own"),
        (f"yrun {TWO_NODES} env -i true", "env -i drops RANK"),
        (f"srun --yoke {TWO_NODES} sh -c 'env -i true'", "env -i drops RANK"),
    ],
)
def test_what_would_train_apart_is_warned_of_once(echoes, command, warning):
    assert echoes(command).err.count(warning) == 1


@pytest.mark.parametrize(
    ("command", "cure"),
    [
        ("yrun --yoke-local mpirun -np 2 train.py --lr 1", "python train.py --lr 1"),
        ("yrun --yoke-local deepspeed train.py", "python train.py"),
        ("yrun -G3 accelerate launch a.py", "n1 has 2 and n2 has 1"),
        ("yrun --yoke-timeout=5 torchrun a.py", "another launcher are not watched"),
        ("yrun --yoke-gpus-per-rank=2 torchrun a.py", "leave out --yoke-gpus-per-rank"),
    ],
)
def test_what_cannot_work_is_refused(echoes, command, cure):
    assert not echoes(command, 2, "--gpus 2,1").says(cure).out


@pytest.mark.trainer
def test_a_program_that_is_built_on_yoke_refuses_torchrun_under_yrun_too(slurm):
    command = f"yrun -N1 --gres=gpu:2 torchrun --no-python {BUILD}/tests/probe"
    assert "leave out torchrun" in slurm().run(command, None, **with_python(slurm())).err
