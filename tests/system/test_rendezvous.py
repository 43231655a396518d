"""These tests check how tasks and ranks meet where Slurm's PMIx is missing or broken."""

import os
import re
import socket
from pathlib import Path

import pytest
from harness import MPI, TINY, column, digest, summary, wait_until
from watching import TWO_NODES, listening_port

NO_PMIX = "--no-pmix --plugin-args programs=probe,trainer"
# This client greets Slurm's PMI-2 as MPICH does, which works only once on a task's socket.
PMI_CLIENT = """bash -c 'echo cmd=init pmi_version=1 pmi_subversion=1 >&$PMI_FD
read -r answer <&$PMI_FD; echo cmd=finalize >&$PMI_FD; read -r <&$PMI_FD
echo $RANK $PMI_RANK $PMI_SIZE ${answer%% pmi*}; probe collectives >&2'"""


@pytest.mark.parametrize(
    "launcher",
    [
        "yrun",
        "yrun -n2",
        "yrun --mpi=none",
        "yrun --mpi=none -n2",
        "srun",
        "srun --mpi=none -n2",
        "srun --yoke=off --mpi=pmi2 -n4",
    ],
)
def test_ranks_on_two_nodes_form_a_world_without_pmix(slurm, launcher):
    done = slurm(NO_PMIX).run(f"{launcher} {TWO_NODES} probe collectives")
    assert "4 ranks agree" in done.out and not done.messages


@pytest.mark.parametrize("launcher", ["yrun", "srun --yoke"])
def test_a_script_runs_one_program_after_another_over_tcp(slurm, launcher):
    done = slurm(NO_PMIX).run(f"{launcher} {TWO_NODES} sh -c 'probe && probe && probe'")
    assert [rank["rank"] for rank in done.ranks()] == sorted(3 * list(range(4)))


@pytest.mark.trainer
def test_the_trainer_learns_the_same_without_pmix(slurm):
    for out, options in (("pmix", ""), ("tcp", NO_PMIX)):
        slurm(options).run(f"srun {TWO_NODES} trainer {TINY} --steps 5 --out {out}")
    assert digest(summary("pmix")) == digest(summary("tcp")) and summary("tcp")["world_size"] == 4


def test_one_node_without_pmix_keeps_what_the_user_asked_of_each_task(slurm):
    cluster = slurm(NO_PMIX)
    done = cluster.run("yrun -l --gres=gpu:2 sh -c 'echo $RANK; probe collectives >&2'")
    assert sorted(done.out.splitlines()) == ["0: 0", "1: 1"] and "2 ranks agree" in done.err
    cpus = sorted(os.sched_getaffinity(0))[:2]
    ranks = cluster.run(f"yrun --gres=gpu:2 --cpu-bind=map_cpu:{cpus[0]},{cpus[1]} probe").ranks()
    assert [rank["cpus"] for rank in ranks] == [[cpu] for cpu in cpus]


def test_a_second_program_on_plain_sruns_pmi_is_told_why_it_cannot_start(slurm):
    step = f"srun -K --yoke=off --mpi=pmi2 -n4 {TWO_NODES} sh -c 'probe && sleep 1 && probe'"
    done = slurm(NO_PMIX).run(step, None)
    assert len(done.ranks()) == 4 and "serves only a task's first program" in done.messages[0]


def test_plain_srun_with_no_way_to_meet_names_the_cure(slurm):
    slurm(NO_PMIX).run("srun --yoke=off -N2 -n2 probe", 2).says("Add --mpi=pmi2")


@pytest.mark.parametrize(
    ("site", "launcher"),
    [
        ("", f"yrun --mpi=pmi2 {TWO_NODES}"),
        ("--nodes 1 --gpus 4 --cores 4 --conf MpiDefault=pmi2", "yrun --gres=gpu:4"),
        ("--nodes 1 --gpus 4 --cores 4 --conf MpiDefault=pmi2", "srun --yoke --gres=gpu:4"),
    ],
)
def test_the_pmi_that_the_user_or_the_site_chose_is_left_to_the_program(slurm, site, launcher):
    done = slurm(site).run(f"{launcher} {PMI_CLIENT}")
    expected = [f"{rank} {rank} 4 cmd=response_to_init rc=0" for rank in range(4)]
    assert sorted(done.out.splitlines()) == expected and "4 ranks agree" in done.err


def test_only_a_program_that_may_use_mpi_keeps_the_sites_default(slurm):
    cluster = slurm("--nodes 1 --gpus 4 --cores 4 --conf MpiDefault=pmi2")
    assert "--mpi" not in cluster.run("yrun --yoke-dry-run --gres=gpu:2 where").out
    assert "--mpi=" in cluster.run("yrun --yoke-dry-run --gres=gpu:2 probe").out


@pytest.mark.parametrize(
    ("absent", "words"),
    [
        (2, "rank 2 on n2 (GPU 0000:01:00.0), in start-up, did not join"),
        (0, "could not be reached"),
    ],
)
def test_a_rank_that_never_comes_over_tcp_is_named(slurm, absent, words):
    rank = f"test $RANK = {absent} && exec sleep 600; exec probe collectives --timeout=2"
    running = slurm(NO_PMIX).start(f"yrun --yoke-watch=off {TWO_NODES} sh -c '{rank}'")
    assert words in running.wait(None, seconds=30).messages[0]


def test_a_stranger_gets_nothing_from_the_hub_and_does_not_keep_the_ranks_out(slurm):
    late = "test $RANK = 3 && until test -e go; do sleep 0.1; done"
    rank = f"echo rank $RANK is process $$; {late}; exec probe collectives"
    running = slurm(NO_PMIX).start(f"yrun {TWO_NODES} sh -c '{rank}'")
    hub = running.pids(4)[0]
    port = wait_until(lambda: listening_port(hub))
    secret = re.search(rb"YOKE_GATE=\S+ (\w+)", Path(f"/proc/{hub}/environ").read_bytes())[1]
    assert secret.decode() not in slurm(NO_PMIX).run("cat /proc/*/cmdline; scontrol show step").out
    with socket.create_connection(("127.0.0.1", port), 10) as caller:
        nonce, proof = caller.recv(256).split()
        caller.sendall(b"3 " + nonce + b" " + proof + b"\n.00\n")
        assert caller.recv(256) == b""
    with socket.create_connection(("127.0.0.1", port), 10):
        Path("go").touch()
        assert "4 ranks agree" in running.wait().out


@pytest.mark.parametrize("launcher", ["yrun", "srun --yoke"])
def test_a_program_that_has_pmix_gets_no_secret(slurm, launcher):
    ranks = slurm().run(f"{launcher} {TWO_NODES} where").ranks()
    assert [gate is None for gate in column(ranks, "YOKE_GATE")] == [MPI == "pmix"] * 4
    slurm().run(f"{launcher} {TWO_NODES} sh -c 'test -z $SLURM_YOKE_SECRET'")


@pytest.fixture
def late():
    """This option holds the second task in the loader, until Slurm ends it with TERM."""
    os.mkfifo("never.so")
    Path("late").write_text(
        '#!/bin/sh\ntest $SLURM_PROCID = 1 && echo "export LD_PRELOAD=$PWD/never.so"\nexit 0\n'
    )
    Path("late").chmod(0o755)
    return "--task-prolog=$PWD/late"


def test_a_late_task_does_not_change_the_status_of_a_refusal(slurm, late):
    command = f"yrun --mpi=none -w n1 -n3 --overcommit --gres=gpu:2 {late} where"
    slurm().run(command, 2).says("the job step has 3 tasks and GPUs for 2")


def test_a_pmix_that_cannot_start_is_named_in_bounded_time(slurm, late):
    # The server offers no store of this name. PMIx 4 then waits for ever, and PMIx 5 fails.
    command = "PMIX_MCA_gds=ds21 yrun -N2 --gres=gpu:1"
    if MPI == "pmix":
        done = slurm().start(f"{command} {late} where").wait(1, seconds=40)
        done.says("cannot reach the PMIx server", "with PMIX_MCA_gds=ds21")
    else:
        assert len(slurm().run(f"{command} where").ranks()) == 2
