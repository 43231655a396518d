"""These tests cover yrun's command line, its streams and signals, and its use without Slurm."""

import json
import os
import re
import signal
import sys
from pathlib import Path

import pytest
from harness import BUILD, ROOT, column, is_alive, wait_until
from watching import parent_of

OTHER = f"--no-plugin --plugstack 'optional {BUILD}/tests/libother_plugin.so'"


def program_of(cluster, options):
    return cluster.run(f"yrun --yoke-dry-run {options} one two").out.split(" -- ")[-1].split()


def test_every_option_of_the_installed_srun_is_split_as_srun_splits_it(slurm):
    cluster = slurm(OTHER)
    names = set(re.findall(r"--([a-z][a-z0-9_-]+)", cluster.run("srun --help; srun --usage").out))
    names -= {"help", "version", "multi-prog", "bcast"}
    spellings = [f"--{name}" for name in names] + [
        f"-{letter}" for letter in "AbBcCdDeEGHiIJkKlLmMnNoOpqQrsStTuvwWxXZ"
    ]
    assert len(spellings) > 130
    checked = 0
    for spelling in spellings:
        verdict = cluster.start(f"LC_ALL=C srun {spelling}")
        verdict.child.wait()
        if "unrecognized" not in verdict.err and "ambiguous" not in verdict.err:
            # With a cluster named, yrun asks the controller nothing, which saves time.
            expected = ["two"] if "requires an argument" in verdict.err else ["one", "two"]
            assert program_of(cluster, f"-Mx --mpi=none {spelling}") == expected, spelling
            checked += 1
    assert checked > 120


def test_prefixes_and_other_plugins_options(slurm):
    cluster = slurm(OTHER)
    for options in (
        "--box-image x",
        "--box-im x --box-writable",
        "--box-home",
        "--box-home=x",
        "--ntasks-per-n 1",
    ):
        assert program_of(cluster, options) == ["one", "two"]
    assert len(cluster.run("yrun --box-image x --box-home --gpus-per-n 2 where").ranks()) == 2
    cluster.run("yrun --nonsense where", 2).says("--nonsense")
    cluster.run("yrun --yoke-nonsense where", 2).says("--yoke-dry-run")
    cluster.run("yrun --yoke-ranks-per-gpu 0 where", 2).says("not '0'")
    cluster.run("yrun -n1", 2).says("no program")
    cluster.run("yrun -n1 where : -n1 where", 2).says("heterogeneous")


def test_the_programs_arguments_and_sruns_variables(slurm):
    cluster = slurm(OTHER)
    assert (
        cluster.run("yrun -n1 printf '%s|' -n3 --yoke-local 'a b' ''").out
        == "-n3|--yoke-local|a b||"
    )
    assert len(cluster.run("yrun where", SLURM_GRES="gpu:2").ranks()) == 2
    assert len(cluster.run("yrun --export=NONE --gres=gpu:2 $(which where)").ranks()) == 2
    assert cluster.run("yrun printenv SLURM_JOB_NAME").out == "printenv\n"


def test_a_dry_run_prints_a_command_that_a_shell_can_run(slurm):
    cluster = slurm(OTHER)
    command = cluster.run("yrun --yoke-dry-run --gres=gpu:2 sh -c 'echo \"$RANK'\\''s\"'").out
    assert sorted(cluster.run(command).out.split()) == ["0's", "1's"]


@pytest.mark.parametrize("options", ["--gres=gpu:2", "--gres=gpu:2 -n1", "--yoke-local -n2"])
def test_streams_and_status_are_as_sruns(slurm, options):
    cluster = slurm(OTHER)
    text = "x" * 300_000 + "\n"
    assert cluster.run(f"yrun {options} wc -c", text=text).out.split() == ["300001"] * 2
    done = cluster.run(
        f"yrun {options} sh -c 'echo out; echo err >&2; sleep 0.2; exit $((RANK * 7))'", 7
    )
    assert done.out == "out\nout\n" and done.err.count("err\n") == 2
    cluster.run(f"yrun {options} sh -c 'kill -SEGV $$'", 139)
    assert "no-such-program" in cluster.run(f"yrun {options} no-such-program", 2).err


@pytest.mark.parametrize("options", ["--gres=gpu:2", "--yoke-local -n2"])
def test_labels(slurm, options):
    done = slurm(OTHER).run(f"yrun -l {options} sh -c 'printf a; sleep 0.1; echo $RANK'")
    assert sorted(done.out.splitlines()) == ["0: a0", "1: a1"]


@pytest.mark.parametrize(("status", "named"), [(1, False), (2, False), (75, False), (9, True)])
def test_a_rank_that_is_slow_to_exit_adds_no_line_to_what_the_ranks_said(shell, status, named):
    rank = f"probe; test $RANK = 0 && exit {status}; exec sleep 60"
    done = shell.run(f"yrun --yoke-local --yoke-watch=off -n2 sh -c '{rank}'", status)
    assert ("the others were stopped" in done.err) == named


def test_local_is_the_default_where_there_is_no_slurm(shell):
    assert len(shell.run(f"PATH={BUILD}/bin:{BUILD}/tests {BUILD}/bin/yrun -n4 probe").ranks()) == 4
    assert len(shell.run("probe").ranks()) == 1
    ranks = shell.run(
        "yrun --yoke-local --yoke-ranks-per-gpu=4 probe", CUDA_VISIBLE_DEVICES="MIG-a,MIG-b"
    ).ranks()
    assert column(ranks, "CUDA_VISIBLE_DEVICES") == ["MIG-a"] * 4 + ["MIG-b"] * 4
    shell.run("yrun --yoke-local -n3 probe", 2, CUDA_VISIBLE_DEVICES="MIG-a,MIG-b").says(
        "--yoke-ranks-per-gpu=2"
    )
    shell.run("yrun --yoke-local -N2 probe", 2).says("needs Slurm")
    shell.run("probe", 2, TORCHELASTIC_RUN_ID="x", RANK="0").says("leave out torchrun")


@pytest.mark.parametrize("name", ["TERM", "INT", "USR1", "HUP"])
def test_signals_reach_every_rank_once(shell, name):
    rank = (
        "import signal, time, os; got = []\n"
        f"signal.signal(signal.SIG{name}, lambda *_: got.append(1)); print('ready', flush=True)\n"
        "while not got: time.sleep(0.01)\n"
        "time.sleep(0.3); print('got', len(got))"
    )
    Path("rank.py").write_text(rank)
    running = shell.start(f"exec yrun --yoke-local -n2 {sys.executable} -IS rank.py")
    wait_until(lambda: running.out.count("ready") == 2)
    running.child.send_signal(getattr(signal, "SIG" + name))
    assert running.wait().out.count("got 1") == 2


def test_all_ranks_stop_when_one_fails(shell):
    done = shell.start(
        "yrun --yoke-local -n3 sh -c 'test $RANK = 1 && exit 5; trap \"\" TERM; sleep 600'"
    )
    done.wait(5, seconds=10).says("rank 1", "exited with 5")


# If a keeper dies before the watch has met it, the others may last until the supervisor's KILL.
@pytest.mark.parametrize(("victim", "seconds"), [("yrun", 5), ("supervisor", 5), ("keeper", 6 + 5)])
def test_nothing_is_left_when_yrun_or_a_helper_is_killed(shell, victim, seconds):
    running = shell.start(
        "exec yrun --yoke-local -n2 sh -c 'setsid sleep 600 & echo $PPID $$ $!; wait'"
    )
    wait_until(lambda: running.out.count("\n") == 2)
    pids = [int(pid) for pid in running.out.split()]
    victims = {"yrun": running.child.pid, "supervisor": parent_of(pids[0]), "keeper": pids[0]}
    os.kill(victims[victim], signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, [*pids, *victims.values()])), seconds)


def test_restarts(shell):
    done = shell.run("yrun --yoke-local --yoke-max-restarts=2 sh -c 'echo $MASTER_PORT; exit 1'", 1)
    assert len(set(done.out.split())) == 3
    assert (
        shell.run("yrun --yoke-local --yoke-max-restarts=2 sh -c 'echo once; exit 2'", 2).out
        == "once\n"
    )


@pytest.mark.trainer
def test_two_unchanged_ddp_jobs_share_two_nodes(slurm):
    cluster = slurm("--gpus 4")
    script = f"{sys.executable} {ROOT}/sbatch_examples/ddp.py"
    jobs = [
        cluster.start(f"{launcher} -N2 --gres=gpu:2 {script}")
        for launcher in ("yrun", "srun --yoke")
    ]
    wait_until(lambda: cluster.run("squeue -h -t running -o %N").out.split() == ["n[1-2]"] * 2)
    for job in jobs:
        assert "4 ranks agree" in job.wait().out


def test_tf_config(slurm):
    ranks = slurm(OTHER).run("yrun -N2 --gres=gpu:2 --yoke-tf-config where").ranks()
    configs = [json.loads(text) for text in column(ranks, "TF_CONFIG")]
    assert [config["task"] for config in configs] == [
        {"type": "worker", "index": i} for i in range(4)
    ]
    assert all(config["cluster"] == configs[0]["cluster"] for config in configs)
    assert len(set(configs[0]["cluster"]["worker"])) == 4
    assert column(ranks, "CUDA_VISIBLE_DEVICES") == list("0101")


def test_host_lists_agree_with_slurms(slurm):
    cluster = slurm("--nodes 11 --gpus 1")
    ranks = cluster.run("srun --yoke -w n[9-11],n2 -N4 --gres=gpu:1 where").ranks()
    assert (
        column(ranks, "SLURMD_NODENAME")
        == cluster.run("scontrol show hostnames n[2,9-11]").out.split()
    )
    assert column(ranks, "GROUP_RANK") == list("0123")


@pytest.mark.parametrize(
    "program",
    [
        "yrun",
        "yoke",
        pytest.param("trainer", marks=pytest.mark.trainer),
        *["demo", "setup", "test", "cluster", "bundle", "debian-13"],
    ],
)
def test_help_and_version(shell, program):
    path = program if (BUILD / "bin" / program).exists() else ROOT / "scripts" / program
    assert "Usage" in shell.run(f"{path} --help").out
    assert shell.run(f"{path} --version").out == "yoke " + (ROOT / "VERSION").read_text()
