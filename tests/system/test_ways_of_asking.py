"""However the GPUs are asked for, each gets exactly one rank."""

import pytest
from harness import MPI, PROBE, check_world, column

# Nodes of four and two GPUs, with two cores for each GPU of the first.
UNEVEN = "--gpus 4,2 --cores 8 --plugin-args programs=probe"

# The request, and the GPUs on each node.
WAYS = {
    "--gres=gpu:3": [3],
    "-N2 --gres=gpu:emulated:2": [2, 2],
    "--gres=scratch:5,gpu:3": [3],
    "-G6": [4, 2],
    "-G emulated:3 -N1": [3],
    "-N2 --gpus-per-node=2": [2, 2],
    "-n6 --gpus-per-task=1": [4, 2],
    "-n2 -N1 --gpus-per-task=2": [4],
    "-G6 --ntasks-per-gpu=1": [4, 2],
    "-N2 --gres=gpu:2 --ntasks-per-gpu=1": [2, 2],
    "-N2 --gres=gpu:2 --ntasks-per-node=2": [2, 2],
    "-N2 --gres=gpu:2 --ntasks-per-node=1": [2, 2],
    "-n1 --gres=gpu:4": [4],
    "--exclusive --gres=gpu:4": [4],
    "-N2 -n4 --gres=gpu:2 -m cyclic": [2, 2],
    "-G6 -n6": [4, 2],
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("place", ["login", "salloc", "sbatch"])
def test_through_the_plugin_and_through_yrun(slurm, place, way):
    cluster = slurm(UNEVEN)
    if place == "login":
        outputs = [cluster.run(f"{launcher} {way} probe").ranks() for launcher in ("srun", "yrun")]
    else:
        script = "srun probe && yrun probe"
        done = (
            cluster.run(f"salloc {way} sh -c '{script}'")
            if place == "salloc"
            else cluster.batch(way, script)
        )
        outputs = [
            [rank for rank in done.ranks() if rank["env"]["SLURM_STEP_ID"] == step] for step in "01"
        ]
    for ranks in outputs:
        check_world(ranks, WAYS[way])


@pytest.mark.parametrize(
    "way", ["--gres=gpu:3", "-G6", "-n6 --gpus-per-task=1", "--exclusive --gres=gpu:4"]
)
def test_a_program_that_knows_nothing_of_yoke(slurm, way):
    cluster = slurm(UNEVEN)
    for launcher in ("srun --yoke", "yrun"):
        check_world(cluster.run(f"{launcher} {way} where").ranks(), WAYS[way])


@pytest.mark.parametrize("way", ["-N2 --gres=gpu:emulated:2", "-G6", "-G6 -n6", "-n1 --gres=gpu:4"])
def test_yrun_needs_no_plugin(slurm, way):
    check_world(
        slurm("--gpus 4,2 --cores 8 --no-plugin").run(f"yrun {way} probe").ranks(), WAYS[way]
    )


@pytest.mark.parametrize("layout", ["n1,n1,n1,n1,n1,n2", "n1,n1,n1,n2,n2,n2", "n2,n1"])
def test_a_node_may_have_more_or_fewer_tasks_than_gpus(slurm, layout):
    cluster = slurm(UNEVEN)
    step = f"-m arbitrary -w {layout} -n{layout.count('n')} probe"
    for launcher in ("srun", "yrun"):
        check_world(cluster.run(f"salloc -G6 --cpus-per-gpu=2 {launcher} {step}").ranks(), [4, 2])


def test_eight_gpus_as_six_and_one_and_one(slurm):
    check_world(slurm("--gpus 6,1,1 --no-plugin").run("yrun -G8 probe").ranks(), [6, 1, 1])


@pytest.mark.parametrize("launcher", ["srun", "yrun"])
def test_more_tasks_than_gpus_are_refused_once(slurm, launcher):
    slurm(UNEVEN).run(f"{launcher} -N1 -n4 --gres=gpu:1 probe", 2).says(
        "ranks 0-3", "-n", "--yoke-ranks-per-gpu=4"
    )


@pytest.mark.parametrize("launcher", ["srun", "yrun"])
def test_more_gpus_than_there_are_is_refused_and_not_queued(slurm, launcher):
    assert (
        "Unable to allocate"
        in slurm(UNEVEN).start(f"{launcher} -G64 probe").wait(None, seconds=10).err
    )


def test_ranks_share_a_gpu_on_purpose(slurm):
    cluster = slurm(UNEVEN)
    ranks = cluster.run("yrun -N2 --gres=gpu:2 --yoke-ranks-per-gpu=2 probe").ranks()
    assert column(ranks, "YOKE_DEVICE") == list("00110011")
    assert column(cluster.run("srun -G2 --ntasks-per-gpu=2 probe").ranks(), "YOKE_DEVICE") == list(
        "0011"
    )
    shards = slurm("--nodes 1 --shards 2").run("yrun --gres=shard:2 -n2 probe").ranks()
    assert column(shards, "YOKE_GPU") == ["0000:01:00.0"] * 2


@pytest.mark.parametrize("launcher", ["srun --yoke", "yrun"])
def test_a_users_gpu_binding_wins_and_each_gpu_is_used_once(slurm, launcher):
    ranks = (
        slurm(UNEVEN)
        .run(f"{launcher} --gres=gpu:4 --gpu-bind=mask_gpu:0xc,0x3,0xc,0x3 where")
        .ranks()
    )
    assert column(ranks, "CUDA_VISIBLE_DEVICES") == ["2,3", "0,1", "2,3", "0,1"]
    assert [gpu[6] for gpu in column(ranks, "YOKE_GPU")] == list("3241")


@pytest.mark.parametrize("launcher", ["srun", "yrun"])
def test_a_new_job_gets_its_share_of_the_cores(slurm, launcher):
    cluster = slurm(UNEVEN)
    others = [
        (f"--gres=gpu:2,scratch:1 {tasks}", 4) for tasks in ("", "-n1", "--ntasks-per-node=2")
    ]
    for options, cpus in (
        *others,
        ("--gres=gpu:3", 6),
        ("--gres=gpu:3 -c1", 3),
        ("--gres=gpu:4 --exclusive", 8),
    ):
        assert set(
            column(cluster.run(f"{launcher} {options} probe").ranks(), "SLURM_CPUS_ON_NODE")
        ) == {str(cpus)}


@pytest.mark.parametrize(
    "way", ["-G3", "-G emulated:3", "--gres=gpu:emulated:3", "-n3 --gpus-per-task=emulated:1"]
)
def test_a_new_job_gets_no_more_gpus_than_were_asked_for(slurm, way):
    done = slurm(UNEVEN).run(f"yrun -N1 {way} sh -c 'scontrol -d show job $SLURM_JOB_ID'")
    assert done.out.count("CPU_IDs=0-5 Mem=0 GRES=gpu:emulated:3(") == 3


def test_a_slurm_without_pmix(slurm):
    cluster = slurm("--gpus 4,2 --no-pmix --plugin-args programs=probe")
    for launcher in ("srun", "yrun"):
        check_world(cluster.run(f"{launcher} --gres=gpu:4 probe").ranks(), [4])
        check_world(cluster.run(f"{launcher} -G6 probe").ranks(), [4, 2])
    for command in ("srun --yoke -G6", "yrun -G6", "yrun -G6 -n2"):
        check_world(cluster.run(f"{command} where").ranks(), [4, 2])


def test_the_plugin_refuses_in_one_message_to_add_ranks_to_another_program(slurm):
    running = slurm("--gpus 4 --cores 4").start("srun --yoke -N2 -n4 --gres=gpu:4 where")
    running.wait(None, seconds=7).says("start it with yrun")


def test_tasks_never_train_alone(slurm):
    cluster = slurm("--gpus 4,2 --cores 8 --no-plugin")
    assert [rank["size"] for rank in cluster.run("srun -N1 -n4 probe").ranks()] == [4] * 4
    check_world(cluster.run(f"srun --mpi={MPI} -n6 --gpus-per-task=1 probe").ranks(), [4, 2])
    check_world(cluster.run("srun -N1 -n3 --gpus-per-task=1 probe").ranks(), [3])
    cluster.run("srun -N2 -n4 probe", 2).says(f"--mpi={MPI}")
    cluster.run("srun -N2 --gres=gpu:2 probe", 2).says(f"--mpi={MPI}")
    cluster.batch("-N2 --gres=gpu:2", "probe", 2).says("2 nodes", "yrun probe")
    cluster.run("salloc --gres=gpu:2 probe", 2).says("login node")
    cluster.run("srun -n2 yrun probe", 2).says("in place of srun")


def test_a_batch_script_or_a_shell_runs_on_its_own_gpus(slurm):
    cluster = slurm(UNEVEN)
    check_world(cluster.batch("--gres=gpu:3", "probe").ranks(), [3])
    typed = "".join(
        f"{launcher} probe > {name}; "
        for name, launcher in (("a", ""), ("b", "yrun"), ("c", "srun"))
    )
    cluster.run(
        "script -qec 'srun --gres=gpu:3 --pty bash --norc' /dev/null", text=typed + "exit\n"
    )
    for name in "abc":
        check_world(cluster.run(f"cat {name}").ranks(), [3])


def test_variables_from_another_jobs_step_are_dropped(slurm):
    cluster = slurm("--plugin-args programs=probe")
    cluster.run(f"srun -n1 --cpu-bind=map_cpu:0 --mpi={MPI} bash -c 'export -p > stale'")
    stale = "source <(grep -E 'SLURM_(STEP|CPU_BIND|NTASKS|NPROCS)|PMIX_' stale)"
    for launcher in ("", "srun", "yrun"):
        ranks = cluster.batch("--gres=gpu:2 --cpus-per-gpu=1", f"{stale}; {launcher} probe").ranks()
        check_world(ranks, [2])
        assert ranks[0]["cpus"] != ranks[1]["cpus"]


def test_a_leftover_cpu_binding_that_crowds_the_ranks_is_named(slurm):
    for masks, crowded in (("0x1", True), ("0x1,0x2", False)):
        step = f"SLURM_CPU_BIND=quiet,mask_cpu:{masks} yrun where"
        done = slurm().batch("-N1 -n2 --gres=gpu:2", step)
        assert ("SLURM_CPU_BIND puts 2 ranks on 1 CPU" in done.err) == crowded


@pytest.mark.parametrize("launcher", ["yrun --gres=gpu:2", "srun -n2", "yrun --yoke-local -n2"])
def test_ranks_do_not_run_alone_in_silence_behind_a_cleaned_environment(slurm, launcher):
    cleaned = f"env -i CUDA_VISIBLE_DEVICES= {PROBE}"
    assert slurm().run(f"{launcher} {cleaned}").err.count("its environment was cleaned") == 2
    assert "was cleaned" not in slurm().run(cleaned).err + slurm().batch("", cleaned).err


def test_ranks_get_the_rest_of_torchruns_variables(slurm):
    names = "$ROLE_RANK/$ROLE_WORLD_SIZE $ROLE_NAME $GROUP_WORLD_SIZE $TORCHELASTIC_RUN_ID."
    rank = f"test $TORCHELASTIC_RESTART_COUNT = 1 && echo {names}"
    done = slurm().run(f"yrun -N2 --gres=gpu:2 --yoke-max-restarts=1 sh -c '{rank}'")
    assert sorted(done.out.splitlines()) == [f"{number}/4 default 2 ." for number in range(4)]


@pytest.mark.parametrize("launcher", ["yrun", "srun --mpi=pmix -n4"] if MPI == "pmix" else ["yrun"])
def test_a_script_runs_one_program_after_another_as_the_same_ranks(slurm, launcher):
    done = slurm(UNEVEN).run(f"{launcher} -N2 --gres=gpu:2 sh -c 'probe && probe'")
    assert [rank["rank"] for rank in done.ranks()] == [0, 0, 1, 1, 2, 2, 3, 3]
