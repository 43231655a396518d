"""These tests ask the kernel how each rank is bound.

The private cluster's topology is crossed: GPU 0 is next to the later cores.
"""

import json
import os

import pytest
from harness import BUILD, MPI, ROOT, column

PROBES = "--plugin-args programs=probe"
PREFERRED, BOUND = 1, 2  # These are the kernel's memory policies.


def halves(cluster):
    first, second = json.loads(cluster.run("yoke plan --json").out)["ranks"]
    assert min(first["cpus"]) > min(second["cpus"])
    return [first["cpus"], second["cpus"]]


@pytest.mark.parametrize(
    "command",
    [
        "srun --gres=gpu:2 probe",
        "srun --yoke --gres=gpu:2 where",
        "srun -n1 --gres=gpu:2 probe",
        f"srun --yoke=off -n2 --exclusive --mpi={MPI} --gres=gpu:2 -c $(($(nproc) / 2)) probe",
        "yrun --gres=gpu:2 where",
        "yrun --yoke-local where",
        "probe",
    ],
)
def test_each_rank_is_on_the_cores_next_to_its_gpu(slurm, command):
    cluster = slurm(PROBES)
    ranks = cluster.run(command, CUDA_VISIBLE_DEVICES="0,1").ranks()
    assert [rank["cpus"] for rank in ranks] == halves(cluster)
    assert column(ranks, "YOKE_GPU") == ["0000:01:00.0", "0000:02:00.0"]
    assert all(rank.get("memory_policy", PREFERRED) == PREFERRED for rank in ranks)
    assert all(0 < int(rank["env"]["OMP_NUM_THREADS"]) <= len(rank["cpus"]) for rank in ranks)


@pytest.mark.parametrize("launcher", ["srun", "yrun"])
def test_what_the_user_set_wins(slurm, launcher):
    cluster = slurm(PROBES)
    far = [cpus[0] for cpus in reversed(halves(cluster))]
    ranks = cluster.run(
        f"{launcher} --gres=gpu:2 --cpu-bind=map_cpu:{far[0]},{far[1]} probe"
    ).ranks()
    assert [rank["cpus"] for rank in ranks] == [[cpu] for cpu in far]
    ranks = cluster.run(
        f"{launcher} --gres=gpu:2 --mem-bind=local probe", OMP_NUM_THREADS="7", MASTER_PORT="4321"
    ).ranks()
    assert [rank["memory_policy"] for rank in ranks] == [BOUND] * 2
    assert column(ranks, "OMP_NUM_THREADS") + column(ranks, "MASTER_PORT") == [
        "7",
        "7",
        "4321",
        "4321",
    ]


def test_cores_that_are_near_no_gpu_are_spares(slurm):
    cluster = slurm(PROBES)
    near, far = halves(cluster)
    (rank,) = cluster.run(f"yrun --gres=gpu:1 -c{len(near + far)} where").ranks()
    assert rank["cpus"] == near
    assert rank["env"]["YOKE_SPARE_CPUS"].startswith(str(far[0]))


def test_a_job_that_is_short_of_cores_starts_with_the_option_to_add(slurm):
    done = slurm(PROBES).batch("--gres=gpu:2", "srun probe")
    assert len(done.ranks()) == 2
    assert done.err.count("ask for --cpus-per-gpu=") == 1


@pytest.mark.parametrize("launcher", ["srun", "yrun"])
def test_a_batch_jobs_cpus_per_task_reach_its_job_step(slurm, launcher):
    cpus = sorted(os.sched_getaffinity(0))
    (rank,) = slurm(PROBES).batch(f"-c{len(cpus)}", f"{launcher} probe").ranks()
    assert rank["cpus"] == cpus


def test_the_plugin_leaves_other_job_steps_exactly_as_they_were(slurm):
    def seen(cluster, options):
        look = "env | cut -d= -f1; grep Cpus_allowed /proc/$$/status"
        lines = cluster.run(f"srun --gres=gpu:2 {options} sh -c '{look}'")
        return sorted(line for line in lines.out.splitlines() if "SPANK" not in line)

    without = seen(slurm("--no-plugin"), "")
    assert "SLURM_JOB_ID" in without and any("Cpus_allowed" in line for line in without)
    assert seen(slurm(PROBES), "") == without
    assert seen(slurm(PROBES), "--yoke=off") == without
    assert slurm(PROBES).run("srun --gres=gpu:2 hostname").out.count("\n") == 1


def test_an_inherited_option_never_changes_the_task_count(slurm):
    cluster = slurm(PROBES)
    assert column(cluster.batch("--yoke --gres=gpu:2", "srun where").ranks(), "RANK") == [None]
    ranks = cluster.batch("--yoke --exclusive -n2 --gpus-per-task=1", "srun where").ranks()
    assert column(ranks, "RANK") == ["0", "1"]
    assert column(ranks, "CUDA_VISIBLE_DEVICES") == ["0,1"] * 2


def test_the_sites_default_only_binds(slurm):
    cluster = slurm("--plugin-args default=on")
    cpus = f"-c{len(halves(cluster)[1])}"
    for options in ("--gres=gpu:2", "--gpus-per-task=1"):
        ranks = cluster.run(f"srun -N1 -n2 {cpus} {options} where").ranks()
        assert [rank["cpus"] for rank in ranks] == halves(cluster)
        assert column(ranks, "RANK") == [None, None]


def test_the_plugin_says_what_it_cannot_do(slurm):
    cluster = slurm(PROBES)
    cluster.run("srun --yoke -n1 --gres=gpu:2 where", 2).says("yrun")
    assert "on, off or verbose" in cluster.run("srun --yoke=maybe true", None).err
    assert (
        "rank 1 on n1: GPU 0000:02:00.0"
        in cluster.run("srun --yoke=verbose -w n1 --gres=gpu:2 true").err
    )
    cluster.run("srun --gres=gpu:2 probe", 2, YOKE_TOPOLOGY="/absent.xml").says("/absent.xml")
    assert "--yoke" in cluster.run("srun --help").out


def test_the_sites_topology_and_share_of_cores(slurm):
    cluster = slurm(
        f"--cores 8 --plugin-args 'cpus_per_gpu=3 topology={ROOT}/tests/fixtures/decoys.xml typo=1'"
    )
    ranks = cluster.run("env -u YOKE_TOPOLOGY srun --yoke --gres=gpu:2 where").ranks()
    assert column(ranks, "YOKE_GPU") == ["0000:10:00.0", "0000:90:00.0"]
    assert column(ranks, "SLURM_CPUS_ON_NODE") == ["6", "6"]


def test_the_plugin_brings_nothing_into_slurm(shell):
    plugin = BUILD / "lib/spank_yoke.so"
    names = shell.run(f"nm -D --defined-only --format=just-symbols {plugin}").out.split()
    assert names and all(
        name.startswith(("slurm_spank_", "plugin_", "spank_plugin_")) for name in names
    )
    libraries = shell.run(f"ldd {plugin}").out
    assert "libc.so" in libraries
    assert not any(name in libraries for name in ("hwloc", "pmix", "cuda", "nccl", "torch"))


def test_yoke_plan(shell):
    plan = f"yoke plan --topology {ROOT}/tests/fixtures/decoys.xml"
    assert shell.run(plan).out.splitlines() == [
        "RANK  GPU           CORES  CPUS  SPARE CPUS  NUMA  NICS",
        "0     0000:10:00.0  1      1,3   -           1     0000:11:00.0",
        "1     0000:90:00.0  1      0,2   -           0     0000:11:00.0",
    ]
    rank = {"local_rank": 0, "gpu": "0000:90:00.0", "cpus": [0], "spare_cpus": [1], "numa": [0]}
    expected = {"ranks": [rank | {"nics": ["0000:11:00.0"]}], "warnings": []}
    for gpu in ("1", "90:00.0"):
        assert json.loads(shell.run(f"{plan} --gpus {gpu} --cpus 0-1 --json").out) == expected
    assert json.loads(shell.run(f"{plan} --ranks-per-gpu 2 --json").out)["warnings"] == [
        "4 ranks share 2 cores"
    ]
    shell.run(f"{plan} --gpus 2", 2).says("no GPU 2")
    shell.run(f"{plan} --cpus x", 2).says("'x'")
    shell.run("yoke plan --nope", 2).says("--nope")
