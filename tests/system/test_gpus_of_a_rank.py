"""These tests give a rank several GPUs, or AMD's."""

import pytest
from harness import column

FOUR = "--gpus 4 --cores 4"
AMD = "--gpus 4 --cores 4 --amd"


@pytest.mark.parametrize(
    "step",
    [
        "yrun -N2 --gres=gpu:4",
        "yrun -G8",
        "yrun -n4 --gpus-per-task=2",
        "yrun -N2 --gres=gpu:4 --ntasks-per-node=1",
        "yrun -N2 --gres=gpu:4 --exclusive",
        "salloc -N2 --gres=gpu:4 -c4 yrun",
        "srun -N2 --gres=gpu:4",
        "srun -G8",
    ],
)
def test_each_rank_owns_two_neighbours(slurm, step):
    ranks = slurm(FOUR).run(f"{step} --yoke-gpus-per-rank=2 where").ranks()
    assert column(ranks, "WORLD_SIZE") == ["4"] * 4 and column(ranks, "LOCAL_RANK") == list("0101")
    assert column(ranks, "YOKE_DEVICES") == ["0,1", "2,3"] * 2
    assert column(ranks, "JAX_LOCAL_DEVICE_IDS") == ["0,1", "2,3"] * 2
    assert column(ranks, "YOKE_DEVICE") == list("0202")
    assert column(ranks, "CUDA_VISIBLE_DEVICES") == ["0,1,2,3"] * 4


def test_a_rank_has_the_cores_of_all_its_gpus(slurm):
    cluster = slurm("--nodes 1")
    apart = cluster.run("yrun --gres=gpu:2 where").ranks()
    for count in ("2", "all"):
        (rank,) = cluster.run(f"yrun --gres=gpu:2 --yoke-gpus-per-rank={count} where").ranks()
        assert rank["cpus"] == sorted(apart[0]["cpus"] + apart[1]["cpus"])
        assert int(rank["env"]["OMP_NUM_THREADS"]) == sum(
            map(int, column(apart, "OMP_NUM_THREADS"))
        )


def test_neighbours_are_not_those_of_the_users_list(slurm):
    command = "yrun --yoke-local --yoke-gpus-per-rank=2 where"
    ranks = slurm(FOUR).run(command, CUDA_VISIBLE_DEVICES="0,2,1,3").ranks()
    assert column(ranks, "CUDA_VISIBLE_DEVICES") == ["0,1,2,3"] * 2
    assert column(ranks, "YOKE_DEVICES") == ["0,1", "2,3"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--gres=gpu:3 --yoke-gpus-per-rank=2", "3 GPUs cannot be divided into ranks of 2"),
        ("--gres=gpu:3 -n1 --yoke-gpus-per-rank=2", "3 GPUs on n1 cannot be divided"),
        ("-N1 --gres=gpu:4 -n4 --yoke-gpus-per-rank=2", "GPUs for only 2 ranks"),
        ("--gres=gpu:2 --yoke-gpus-per-rank=2 --yoke-ranks-per-gpu=2", "cannot both"),
        ("--yoke-gpus-per-rank=0", "from 1 to 64, or all, not '0'"),
    ],
)
def test_gpus_that_do_not_divide_are_refused(slurm, options, cause):
    slurm(FOUR).run(f"yrun {options} where", 2).says(cause)


@pytest.mark.parametrize(
    ("options", "count"),
    [("--ntasks-per-node=1", 1), ("", 0), ("--ntasks-per-node=1 --yoke-gpus-per-rank=all", 0)],
)
def test_more_ranks_than_the_tasks_that_were_asked_for_are_announced(slurm, options, count):
    done = slurm(FOUR).run(f"yrun -N2 --gres=gpu:4 {options} where")
    assert done.err.count("was asked for 2 tasks, and runs 8 ranks") == count
    assert done.err.count("was asked for") == count


@pytest.mark.parametrize("launcher", ["yrun", "yrun -n1", "srun --yoke"])
def test_amd_gpus_are_numbered_as_rocm_does(slurm, launcher):
    # The outer job step holds the first two GPUs, so that Slurm's numbers do not begin at 0.
    inner = f"env -u SLURM_JOB_ID {launcher} -w n1 --gres=gpu:2 where"
    cluster = slurm(AMD)
    job = cluster.run("sbatch --parsable -w n1 --gres=gpu:2 --wrap 'sleep 60'").out.strip()
    cluster.run(f"until squeue -h -j {job} -t running | grep -q .; do sleep 0.05; done")
    ranks = cluster.run(inner).ranks()
    assert column(ranks, "ROCR_VISIBLE_DEVICES") == ["2,3"] * 2
    assert (
        column(ranks, "HIP_VISIBLE_DEVICES") == column(ranks, "CUDA_VISIBLE_DEVICES") == ["0,1"] * 2
    )
    assert column(ranks, "YOKE_DEVICE") == column(ranks, "LOCAL_RANK") == ["0", "1"]
    assert column(ranks, "YOKE_GPU") == ["0000:03:00.0", "0000:04:00.0"]


def test_ranks_on_amd_gpus_are_bound_as_on_nvidias(slurm):
    amd, nvidia = (
        slurm(f"--nodes 1{vendor}").run("yrun --gres=gpu:2 where").ranks()
        for vendor in (" --amd", "")
    )
    assert [rank["cpus"] for rank in amd] == [rank["cpus"] for rank in nvidia]
    assert amd[0]["cpus"] != amd[1]["cpus"] and column(nvidia, "HIP_VISIBLE_DEVICES") == [None] * 2


def test_the_users_hip_list_picks_from_slurms(slurm):
    (rank,) = slurm(AMD).run("yrun -n1 --gres=gpu:4 where", HIP_VISIBLE_DEVICES="3").ranks()
    assert (rank["env"]["ROCR_VISIBLE_DEVICES"], rank["env"]["HIP_VISIBLE_DEVICES"]) == ("3", "0")
    slurm(AMD).run("yrun -n1 --gres=gpu:2 where", 2, HIP_VISIBLE_DEVICES="3").says(
        "among the 2 GPUs"
    )
