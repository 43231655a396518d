"""These tests check the collectives, and what happens when a rank fails.

NCCL here is a stand-in: see tests/programs/nccl_stand_in.cpp.
"""

import os
import re
import signal
import time
from pathlib import Path

import pytest
from harness import AS_HOSTS, BUILD, is_alive, on_test_hosts, setting, wait_until

PROBES = "--gpus 3,2 --plugin-args programs=probe"
# The timeout also bounds start-up, for which sanitized ranks on a busy machine may need over 2 s.
SHORT_TIMEOUT = 5 if setting("YOKE_SANITIZE") else 2


@pytest.mark.sanitized
@pytest.mark.parametrize("ranks", range(1, 10))
def test_collectives(shell, ranks):
    assert (
        shell.run(f"yrun --yoke-local -n{ranks} probe collectives").out
        == f"{ranks} ranks agree over ucx and ucx\n"
    )


@pytest.mark.parametrize("options", ["-G5", "-G5 -n2"])
def test_collectives_across_nodes_over_tcp(slurm, options):
    assert (
        "5 ranks agree"
        in slurm(PROBES).run(f"srun {options} probe collectives", UCX_TLS="tcp,self").out
    )


def test_a_rank_sends_under_twice_the_buffer_however_many_there_are(shell):
    assert [float(shell.run(f"yrun --yoke-local -n{n} probe traffic").out) for n in (4, 16)] == [
        1.5,
        1.875,
    ]


def test_large_all_reduces_within_a_machine_stay_off_the_network(shell):
    script = "ip link set lo up; yrun --yoke-local -n2 probe traffic; grep lo: /proc/net/dev"
    assert int(shell.run(f"unshare -rn sh -ec '{script}'").out.split()[2]) < 100_000  # of 8 MB


def test_waiting_ranks_do_not_spin(shell):
    running = shell.start("exec yrun --yoke-local -n5 probe stall")
    pid = running.pids(5)[0]
    time.sleep(1.5)

    def cpu_seconds():
        return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / os.sysconf(
            "SC_CLK_TCK"
        )

    before = cpu_seconds()
    time.sleep(1)
    assert cpu_seconds() - before < 0.1


@pytest.mark.parametrize(
    ("options", "victim"), [("-G5", 0), ("-G5", 3), ("-G5 -n2", 4), ("--yoke-local -n2", 0)]
)
def test_a_killed_rank_is_named_and_ends_the_step(slurm, options, victim):
    running = slurm(PROBES).start(f"yrun {options} probe loop")
    pids = running.pids(2 if "local" in options else 5)
    time.sleep(1.2)
    os.kill(pids[victim], signal.SIGKILL)
    running.wait(None, seconds=10)
    assert re.search(
        rf"^probe: rank {victim} on \S+ \(GPU 0000.*\), in the loop after step [1-9]\d*, has died",
        running.err,
        re.M,
    )
    assert re.match(rf"\w+: rank {victim} on ", running.messages[-1])
    assert not any(map(is_alive, pids))


@pytest.mark.parametrize(
    ("launcher", "victim"), [("srun -G5", 0), ("srun -G5", 3), ("yrun --yoke-local -n5", 2)]
)
def test_a_frozen_rank_is_named_and_ends_the_step(slurm, launcher, victim):
    running = slurm(PROBES).start(f"{launcher} probe loop --timeout=2", CUDA_VISIBLE_DEVICES="")
    pids = running.pids(5)
    time.sleep(1)
    os.kill(pids[victim], signal.SIGSTOP)
    running.wait(None, seconds=7).says(f"rank {victim} on ", "frozen or cut off")


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("fault", "verdict"),
    [
        ("stall", f"has made no progress for {SHORT_TIMEOUT} s, and has hardly used the CPU"),
        ("spin", "% of a CPU. If this work can take so long, raise the timeout"),
        ("throw", "a made-up fault"),
        ("exit", "has died"),
        ("return", "has left"),
    ],
)
def test_the_rank_at_fault_is_named_and_not_those_that_wait(shell, fault, verdict):
    timeout = SHORT_TIMEOUT if fault in ("stall", "spin") else 60
    running = shell.start(f"yrun --yoke-local -n4 probe {fault} --timeout={timeout}")
    running.pids(4)
    running.wait(1, seconds=SHORT_TIMEOUT + 8)
    running.says("rank 1 on", "in the loop after step 3", verdict)


@pytest.mark.sanitized
def test_a_rank_that_sticks_once_the_others_are_done_is_named(shell):
    running = shell.start(f"yrun --yoke-local -n3 probe linger --timeout={SHORT_TIMEOUT}")
    running.wait(1, seconds=2 * SHORT_TIMEOUT + 6).says("rank 1 on", "has made no progress")


@pytest.mark.sanitized
def test_ranks_are_forked_before_the_launcher_has_threads(shell):
    """A sanitizer's allocator does not survive a fork beside threads, so ranks would hang."""
    launches = "for i in $(seq 25); do yrun --yoke-local --yoke-watch=off -n4 true || exit; done"
    quick_exit = {"ASAN_OPTIONS": "detect_leaks=0"}
    quick_exit["TSAN_OPTIONS"] = os.environ.get("TSAN_OPTIONS", "") + " atexit_sleep_ms=0"
    for running in [shell.start(launches, **quick_exit) for _ in range(3)]:
        running.wait()


@pytest.mark.sanitized
def test_collectives_that_do_not_match_are_an_error(shell):
    shell.run("yrun --yoke-local -n2 probe mismatch", 1).says("another size")


@pytest.mark.sanitized
def test_a_rank_that_is_slow_for_longer_than_the_timeout_is_not_a_hang(shell):
    shell.run(f"yrun --yoke-local -n4 probe slow --timeout={SHORT_TIMEOUT}")


def test_a_rank_that_waits_for_a_core_for_longer_than_the_timeout_is_not_a_hang(shell):
    one_core = f"taskset -c {min(os.sched_getaffinity(0))}"
    shell.start(f"exec {one_core} sh -c 'while :; do :; done'")
    shell.run(f"{one_core} yrun --yoke-local -n2 probe starve --timeout=2")


def test_a_second_interrupt_does_not_wait(shell):
    running = shell.start("exec yrun --yoke-local -n2 probe stall")
    running.pids(2)
    for _ in range(2):
        time.sleep(2.1)
        assert running.child.poll() is None
        running.child.send_signal(signal.SIGINT)
    running.wait(130, seconds=3)


def test_a_job_survives_being_suspended(slurm):
    cluster = slurm(PROBES)
    running = cluster.start("exec srun -G5 probe loop --timeout=2")
    pids = running.pids(5)
    for name in (signal.SIGSTOP, signal.SIGCONT, signal.SIGUSR1):
        for pid in pids:
            os.kill(pid, name)
        time.sleep(4.5 if name == signal.SIGSTOP else 1)
    assert not running.wait(75).messages


@pytest.mark.parametrize("options", ["-G5", "--yoke-local -n5"])
def test_a_rank_that_never_starts_is_named(slurm, options):
    command = (
        f"yrun {options} sh -c 'test $RANK = 3 && exec sleep 600; exec probe loop --timeout=2'"
    )
    done = slurm(PROBES).start(command, CUDA_VISIBLE_DEVICES="").wait(None, seconds=15)
    assert re.search(r"probe: rank 3 on \S+ \(.*GPU.*\), in start-up, did not join", done.err)


def test_no_rank_leaves_before_the_one_that_is_to_name_an_absent_rank(shell):
    # Rank 0 is to speak, and gives up seven seconds after rank 1.
    rank = "test $RANK = 2 && exec sleep 600; exec probe loop --timeout=$((RANK ? 1 : 8))"
    done = shell.run(f"yrun --yoke-local -n3 sh -c '{rank}'", 1)
    assert len(re.findall("probe: rank 2 on .* did not join", done.err)) == 1


@pytest.mark.sanitized
def test_a_job_runs_without_heartbeats(shell):
    done = shell.run("yrun --yoke-local -n3 probe collectives", UCX_TLS="sm,self")
    assert "3 ranks agree" in done.out and "no heartbeats" in done.err


def test_ucx_that_cannot_start_is_one_message(shell):
    shell.run("yrun --yoke-local -n3 probe collectives", 1, UCX_TLS="nothing").says("UCX_TLS")


def test_a_partition_between_two_hosts(shell):
    running = shell.start(on_test_hosts(2, "probe loop --timeout=2"))
    running.pids(2)
    time.sleep(1)
    assert running.child.poll() is None
    Path("cut").touch()
    running.wait(1, seconds=7)
    assert running.messages and all("frozen or cut off" in message for message in running.messages)


def transports(done):
    """Returns the transports that UCX logs as carrying tagged messages between ranks."""
    return set(re.findall(r"tag\((\w+)/", done.out + done.err)) - {"self"}


def test_a_sites_ucx_conf_chooses_the_transports(shell):
    command = "yrun --yoke-local -n2 probe collectives"
    assert "sysv" in transports(shell.run(command, UCX_LOG_LEVEL="info"))
    Path("ucx.conf").write_text("UCX_TLS=tcp,self\n")
    done = shell.run(command, UCX_LOG_LEVEL="info", UCX_CONFIG_DIR=str(Path.cwd()))
    assert transports(done) == {"tcp"}


def test_ranks_on_different_machines_use_only_transports_that_report_a_failure(shell):
    # yoke tells machines apart by their boot ids. Each rank shows UCX the real one again.
    Path("rank").write_text(
        "echo $RANK-0-0-0-0 >id$RANK; mount --bind id$RANK /proc/sys/kernel/random/boot_id\n"
        'exec probe "$@"'
    )
    step = "unshare -r yrun --yoke-local --yoke-watch=off -n3 unshare -m sh rank"
    assert "3 ranks agree" in shell.run(f"{step} collectives").out
    shell.run(f"{step} exit", 1).says("rank 1 on")


def test_a_program_that_reports_no_progress_is_not_stuck(shell):
    shell.run("yrun --yoke-local -n3 plain_rank sleep")


@pytest.mark.parametrize("name", [signal.SIGTERM, signal.SIGUSR1])
def test_signals_end_a_program_that_has_not_asked_for_them(shell, name):
    running = shell.start("exec yrun --yoke-local -n2 plain_rank wait")
    running.pids(2)
    running.child.send_signal(name)
    running.wait(128 + name, seconds=5)


def test_such_a_program_still_ends_with_its_first_failed_rank(shell):
    shell.start("yrun --yoke-local -n3 plain_rank leave").wait(3, seconds=15)
    running = shell.start("yrun --yoke-local -n3 plain_rank wait")
    pid = running.pids(3)[1]
    time.sleep(1)
    os.kill(pid, signal.SIGSTOP)
    running.wait(1, seconds=15).says("rank 1 on", "frozen")


def test_a_bad_choice_of_device_in_the_environment(shell):
    shell.run("plain_rank sleep", 2, YOKE_COMPUTE="tpu").says(
        "YOKE_COMPUTE takes auto, cuda or cpu, not 'tpu'"
    )


@pytest.fixture
def stand_in(slurm):
    def run(options, mode, status=0, fault="", program="probe", **variables):
        library = BUILD / "tests/libnccl_stand_in.so"
        command = (
            f"yrun {options} env LD_PRELOAD={library} YOKE_COMPUTE=auto {program} {mode} --cuda"
        )
        running = slurm(PROBES).start(
            command, STAND_IN_DIR=str(Path.cwd()), STAND_IN_FAULT=fault, **variables
        )
        running.wait(status, seconds=60)
        running.log = Path("log").read_text() if Path("log").exists() else ""
        assert "BROKEN" not in running.log
        return running

    return run


def test_the_real_nccl_id_reaches_every_rank(stand_in):
    done = stand_in("-w n1 --gres=gpu:3", "collectives")
    assert "3 ranks agree over nccl and ucx" in done.out
    joined = re.findall(r"init rank=(\d) size=3 device=(\d) id=(\d+)", done.log)
    assert sorted(joined) == [(rank, rank, joined[0][2]) for rank in "012"]
    assert done.log.count("destroy") == 3


@pytest.mark.parametrize(("given", "value"), [({}, "0"), ({"NCCL_GRAPH_REGISTER": "1"}, "1")])
def test_nccl_registers_no_buffers_in_a_capture_unless_the_user_says_so(stand_in, given, value):
    done = stand_in("-w n1 --gres=gpu:2", "collectives", **given)
    assert re.findall("NCCL_GRAPH_REGISTER=(.*)", done.log) == [value] * 2


def test_ranks_fall_back_together_when_one_abandons_its_capture(stand_in):
    step = ("--yoke-local", "capture --timeout=2")
    done = stand_in(*step, CUDA_VISIBLE_DEVICES="0,1,2")
    assert done.out == "captured 0, and the eager sum is 3\n" * 3
    # With NCCL's own default, the other ranks never leave their capture.
    assert not stand_in(*step, 1, CUDA_VISIBLE_DEVICES="0,1,2", NCCL_GRAPH_REGISTER="1").out


def test_the_doctor_names_the_network_in_nccls_log(stand_in):
    done = stand_in("-w n1 --gres=gpu:2", "", program="sh -c 'yoke doctor'")
    assert re.search(r"NCCL network +NCCL took (Socket|TCP sockets)", done.out)


def test_a_plain_program_gets_a_communicator_of_its_own_on_its_gpu(stand_in):
    done = stand_in("-G5", "", program=f"{AS_HOSTS} nccl_sum")
    assert done.out == "1 + ... + 5 = 15\n" and done.log.count("destroy") == 10
    joined = re.findall(r"init rank=(\d) size=5 device=(\d) id=(\d+)", done.log)
    assert len({each[:2] for each in joined}) == 5 and len({each[2] for each in joined}) == 2


def test_a_plain_program_is_told_why_it_can_have_no_communicator(shell, stand_in):
    shell.run("yrun --yoke-local -n2 nccl_sum", 2).says("NCCL needs GPUs")
    stand_in("-N1 --gres=gpu:1 --yoke-ranks-per-gpu=2", "", 2, program="nccl_sum").says(
        "a whole GPU for each rank"
    )


def test_ranks_send_to_each_other_and_form_groups(stand_in):
    done = stand_in("-G5", "groups", program=f"{AS_HOSTS} probe")
    assert "agree over nccl" in done.out and done.log.count("destroy") == 10
    sizes = re.findall(r"init rank=\d size=(\d)", done.log)
    assert sorted(sizes) == [*"22", *"333", *"55555"]
    shared = stand_in("-N1 --gres=gpu:2 --yoke-ranks-per-gpu=2", "groups")
    assert "agree over ucx" in shared.out


def test_a_plain_communicator_has_a_deadline(stand_in):
    done = stand_in(
        "--yoke-local", "nccl", 1, "plain-init-waits", "plain_rank", CUDA_VISIBLE_DEVICES="0,1"
    )
    done.says("could not connect the ranks in 5 s")


def test_a_stop_does_not_wait_for_a_cuda_graph_that_is_never_destroyed(stand_in):
    done = stand_in(
        "--yoke-local", "stop", 75, "finalize-hangs", "plain_rank", CUDA_VISIBLE_DEVICES="0,1"
    )
    assert done.log.count("init") == 2


def test_ranks_that_share_a_gpu_or_hold_slices_go_through_the_host(stand_in):
    assert (
        "4 ranks agree over ucx"
        in stand_in("-N1 --gres=gpu:2 --yoke-ranks-per-gpu=2", "collectives").out
    )
    assert (
        "2 ranks agree over ucx"
        in stand_in("--yoke-local", "collectives", CUDA_VISIBLE_DEVICES="MIG-a,MIG-b").out
    )
    assert not Path("log").exists()


def test_nccl_carries_a_job_whose_ucx_cannot_start(stand_in):
    assert (
        "2 ranks agree over nccl and nccl"
        in stand_in("-N1 --gres=gpu:2", "collectives", UCX_TLS="nothing").out
    )


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [
        ("init-hangs", "could not connect the ranks in 2 s"),
        ("collective-hangs abort-hangs", "did not finish in 2 s"),
        ("async-error", "rank 1 on"),
    ],
)
def test_nccl_has_deadlines(stand_in, fault, verdict):
    done = stand_in("--yoke-local", "loop --timeout=2", 1, fault, CUDA_VISIBLE_DEVICES="0,1").says(
        verdict
    )
    assert fault == "init-hangs" or done.log.count("abort") == 2


# A trial of UCX that was left waiting would make the stalled rank look as if it waited for others.
@pytest.mark.parametrize("fault", ["", "ucx-silent"])
def test_a_rank_that_stalls_is_named_while_the_others_wait_in_nccl(stand_in, fault):
    stand_in("--yoke-local", "stall --timeout=2", 1, fault, CUDA_VISIBLE_DEVICES="0,1,2").says(
        "rank 1 on", "has made no progress"
    )
    wait_until(lambda: Path("log").read_text().count("abort") == 3)
