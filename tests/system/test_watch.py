"""These tests cover what the watch does for any program, and that it does no harm."""

import json
import os
import re
import shutil
import signal
import socket
import sys
import time
from pathlib import Path

import pytest
from harness import BUILD, column, is_alive, summary, wait_until
from watching import (
    RANK_2,
    TWO_NODES,
    findings,
    frozen,
    last_line,
    listening_port,
    node_of,
    warnings,
    watcher_beside,
)

IDLE = """sh -c 'echo rank $RANK is process $$; until test -e go; do sleep 0.1; done'"""
FAILING = "sh -c 'test $RANK = 2 && exit 5; exec sleep 600'"


@pytest.mark.parametrize(
    "launcher",
    [f"yrun {TWO_NODES}", "yrun -N2 -n2 --gres=gpu:2", f"yrun -l --mpi=none {TWO_NODES}"],
)
def test_the_last_line_names_the_failed_rank_and_its_status_is_returned(slurm, launcher):
    done = slurm().run(f"{launcher} {FAILING}", 5)
    assert f"yoke: {RANK_2} exited with 5; the others were stopped" in last_line(done)


@pytest.mark.parametrize("options", ["", "--no-pmix"])
def test_the_plugin_watches_too(slurm, options):
    cluster = slurm(options)
    cluster.run(f"srun --yoke {TWO_NODES} {FAILING}", 5).says(f"{RANK_2} exited with 5")
    assert not cluster.run(f"srun --yoke --yoke-watch=off {TWO_NODES} {FAILING}", 143).messages
    assert column(cluster.run("srun --yok --gres=gpu:2 where").ranks(), "RANK") == ["0", "1"]


def test_an_option_of_the_watch_asks_for_the_plugin_unless_it_turns_the_watch_off(slurm):
    step = "srun -n2 --gres=gpu:2"
    assert column(slurm().run(f"{step} --yoke-out=off where").ranks(), "RANK") == ["0", "1"]
    assert Path("off/summary.json").exists()
    assert slurm().run(f"{step} --yoke-watch=off sh -c 'echo -n $RANK'").out == ""
    slurm().run(f"{step} --yoke-stall=off where", 2)


def test_a_rank_that_ignores_term_is_killed_and_does_not_change_the_status(slurm):
    rank = "trap '' TERM; test \\$RANK = 2 && kill -SEGV \\$\\$; sleep 600"
    done = slurm().start(f'srun --yoke {TWO_NODES} sh -c "{rank}"').wait(139, seconds=20)
    done.says(f"{RANK_2} was ended by signal 11 (Segmentation fault)")


def test_the_others_go_on_if_the_user_wants_that(slurm):
    rank = "test $RANK = 2 && exit 5; sleep 3; echo done"
    done = slurm().run(f"yrun --kill-on-bad-exit=0 {TWO_NODES} sh -c '{rank}'", 5)
    assert done.says(f"{RANK_2} exited with 5; the others go on").out == "done\n" * 3


def test_a_failure_is_heard_across_two_levels_of_the_tree(slurm):
    command = "yrun -N11 --gres=gpu:1 sh -c 'test $RANK = 10 && exit 5; exec sleep 600'"
    assert "rank 10 on n11" in last_line(slurm("--nodes 11 --gpus 1").run(command, 5))


@pytest.mark.namespaces
def test_a_kill_is_put_down_to_memory_only_if_the_kernel_has_counted_one(shell):
    # A file stands in for the kernel's counter, since a real shortage could hit any process.
    # It is rewritten in place, because the kernel's file is never empty.
    for count, named in ((7, False), (8, True)):
        Path("vmstat").write_text("pgfault 1\noom_kill 7\nswap_ra 0\n")
        rank = f'sleep 1; printf "pgfault 1\\noom_kill {count}\\n" 1<> vmstat; kill -KILL $$'
        Path("job").write_text(
            f"mount --bind vmstat /proc/vmstat; yrun --yoke-local sh -c '{rank}'"
        )
        done = shell.run("unshare -rm sh -e job", 137).says("was ended by signal 9")
        assert ("out-of-memory killer" in done.err) == named


@pytest.mark.sanitized
def test_an_exception_is_named_behind_a_wrapper_but_not_one_that_was_survived(shell):
    Path("train.py").write_text("def load():\n    raise KeyError('shard')\nload()\n")
    python = f"{sys.executable} train.py"
    done = shell.run(f"yrun --yoke-local -n2 sh -c 'test $RANK = 0 || {python}; exit $?'", 1)
    done.says("rank 1 on", "failed with KeyError: 'shard', in train.py:2 load")
    rank = f"test $RANK = 0 && {python}; sleep 3; test $RANK = 1 && exit 4; sleep 600"
    shell.run(f"yrun --yoke-local -n2 sh -c '{rank}'", 4).says("rank 1 on", "exited with 4")


def test_a_frozen_process_is_named_once_and_only_a_timeout_ends_it(slurm):
    running = slurm().start(f"yrun {TWO_NODES} --yoke-stall=2 {IDLE}")
    with frozen(running.pids(4)[2]):
        findings(running, seconds=7)
        time.sleep(3)
    Path("go").touch()
    running.wait().says(f"{RANK_2} is frozen")


@pytest.mark.parametrize("node", [0, 1])
def test_a_frozen_node_is_named(slurm, node):
    running = slurm().start(f"yrun {TWO_NODES} --yoke-stall=2 --yoke-timeout=4 {IDLE}")
    ranks = running.pids(4)
    time.sleep(1)
    with frozen(*node_of(ranks[2 * node : 2 * node + 2])):
        running.wait(124, seconds=30)
    assert f"node n{node + 1} is frozen or cut off" in running.messages[0]
    assert "--yoke-timeout has passed" in last_line(running)
    wait_until(lambda: not any(map(is_alive, ranks)))


def test_a_suspended_job_is_not_frozen(slurm):
    cluster = slurm()
    running = cluster.start(f"yrun {TWO_NODES} --yoke-timeout=3 {IDLE}")
    running.pids(4)
    job = cluster.run("squeue -h -t running -o %i").out.strip()
    cluster.run(f"scontrol suspend {job}; sleep 7; scontrol resume {job}; sleep 2; touch go")
    assert not running.wait().messages


def test_a_timeout_is_followed_by_a_restart(slurm):
    rank = (
        "test -e once && exit; test $RANK = 1 && sleep 1 && touch once && kill -STOP $$; sleep 600"
    )
    done = slurm().run(f"yrun --gres=gpu:2 --yoke-timeout=2 --yoke-max-restarts=1 sh -c '{rank}'")
    assert "failed with 124; restart 1 of 1" in last_line(done)


@pytest.mark.parametrize("options", [TWO_NODES, "-N2 -n2 --gres=gpu:2", "--yoke-local -n4"])
def test_term_reaches_each_handler_once_and_the_slowest_has_time(slurm, options):
    Path("rank.py").write_text(
        "import os, signal, sys, time\n"
        "got = []\n"
        "signal.signal(signal.SIGTERM, lambda *_: got.append(1))\n"
        "os.write(1, f'rank {os.environ[\"RANK\"]} is process {os.getpid()}\\n'.encode())\n"
        "while not got: time.sleep(0.01)\n"
        "time.sleep(8 if os.environ['RANK'] == '0' else 0)\n"
        "os.write(1, f'saved after {len(got)}\\n'.encode()); sys.exit(3)\n"
    )
    running = slurm().start(
        f"exec yrun {options} {sys.executable} rank.py", CUDA_VISIBLE_DEVICES=""
    )
    running.pids(4)
    running.child.terminate()
    assert running.wait(3).out.count("saved after 1") == 4 and not running.messages


def test_term_ends_a_program_with_no_handler_and_a_job_in_the_queue(slurm):
    cluster = slurm()
    running = cluster.start(f"exec yrun {TWO_NODES} {IDLE}")
    running.pids(4)
    queued = cluster.start(f"exec yrun {TWO_NODES} {IDLE}")
    wait_until(lambda: "queued" in queued.err)
    queued.child.terminate()
    queued.wait(None, seconds=10)
    running.child.terminate()
    assert not running.wait(143, seconds=10).messages


@pytest.mark.parametrize("node", [0, 1])
def test_the_job_outlives_a_watcher_with_one_warning(slurm, node):
    running = slurm().start(f"yrun {TWO_NODES} {IDLE}")
    ranks = running.pids(4)
    time.sleep(1)
    os.kill(watcher_beside(ranks[2 * node]), signal.SIGKILL)
    time.sleep(2)
    Path("go").touch()
    assert len(warnings(running.wait())) == 1 and f"the watcher on n{node + 1}" in running.err


@pytest.mark.parametrize("missing", ["yoke-watch", "python"])
def test_the_job_runs_with_one_warning_if_the_watch_cannot_start(shell, missing):
    for part in ("bin", "libexec"):
        shutil.copytree(BUILD / part, part, ignore=shutil.ignore_patterns(missing))
    Path("lib").symlink_to(BUILD / "lib")
    done = shell.run("bin/yrun --yoke-local -n2 echo ran")
    assert done.out == "ran\nran\n" and len(warnings(done)) == 1


@pytest.mark.parametrize("flags", ["", "-I", "-S", "-X dev -W error"])
def test_python_is_the_same_with_and_without_the_watch(shell, flags):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("import builtins\nbuiltins.mine = True\n")
    Path("random.py").write_text("mine = True\n")
    Path("look.py").write_text(
        "import builtins, os, random, signal, subprocess, sys, threading\n"
        "print(hasattr(builtins, 'mine'), hasattr(random, 'mine'), sys.excepthook.__name__,\n"
        "  [each for each in sys.path if 'S' not in sys.argv or 'libexec' not in each],\n"
        "  getattr(sys.modules.get('sitecustomize'), '__file__', None), threading.active_count(),\n"
        "  signal.pthread_sigmask(0, []), [signal.getsignal(n) for n in range(1, 32)],\n"
        "  os.listdir('/proc/self/fd'), [name for name in os.environ if 'KEY' in name],\n"
        "  subprocess.check_output([sys.executable, '-c', 'print(mine)']))\n"
    )
    command = f"{sys.executable} {flags} look.py {flags[1:2]}"
    on, off = (
        shell.run(f"yrun --yoke-local --yoke-watch={watch} {command}", PYTHONPATH="site")
        for watch in ("on", "off")
    )
    assert (on.out, on.err) == (off.out, off.err)
    assert on.out.startswith("False False" if flags == "-I" else f"{flags != '-S'} True")


def test_the_task_is_still_the_program_for_slurms_variables(slurm):
    for launcher in ("yrun", "srun --yoke"):
        check = 'test $SLURM_TASK_PID = $$ && test -z "$SLURM_YOKE_KEY"'
        slurm().run(f"{launcher} {TWO_NODES} sh -c '{check}'")


def test_a_program_that_is_built_on_yoke_speaks_alone_behind_a_wrapper(slurm):
    done = slurm().run(f"yrun {TWO_NODES} sh -c 'probe throw; exit $?'", None)
    assert "a made-up fault" in done.err and "the job step ends with" not in done.err


def test_nothing_is_taken_from_a_process_that_is_not_the_job_steps(slurm):
    cluster = slurm()
    wait_until(lambda: not cluster.run("squeue -h").out)
    # The second node's tasks start late, so that the first still listens for its watcher. Without
    # a secret the tasks cannot meet, so the first node's do not wait for them.
    Path("hold").write_text(
        "#!/bin/sh\necho unset SLURM_YOKE_SECRET\n"
        "until test $SLURM_NODEID = 0 -o -e on; do sleep 0.1; done\n"
    )
    Path("hold").chmod(0o755)
    running = cluster.start(f"yrun --mpi=none --task-prolog=$PWD/hold {TWO_NODES} {IDLE}")
    first = running.pids(2)[0]
    watcher = watcher_beside(first)
    forged = json.dumps([{"rank": 0, "exit": {"wait_status": 256}}, {"dismiss": "forged"}])
    port = wait_until(lambda: listening_port(watcher))
    with socket.create_connection(("127.0.0.1", port), 10) as caller:
        nonce, proof = caller.recv(256).decode().split()
        caller.sendall(f"1 {nonce} {proof}\n{forged}\n".encode())
        assert caller.recv(256) == b""
    name = re.search(rb"YOKE_WATCH=([^\0]+)", Path(f"/proc/{first}/environ").read_bytes())[1]
    for message in ({"dismiss": "forged"}, {"key": "a:b", "rank": 0, "process": 1, "member": {}}):
        with socket.socket(socket.AF_UNIX) as caller:
            caller.connect(b"\0" + name)
            caller.sendall(json.dumps(message).encode() + b"\n")
    Path("on").touch()
    os.kill(running.pids(4)[2], signal.SIGKILL)
    running.wait(137).says(f"{RANK_2} was ended by signal 9")
    assert not warnings(running)


def test_the_folder_of_another_program_is_left_alone(shell):
    Path("run").mkdir()
    Path("run/summary.json").write_text("{}")
    done = shell.run("yrun --yoke-local -n2 --yoke-out=run true")
    assert "summary.json is another program's" in done.err and summary() == {}


@pytest.mark.parametrize("launcher", ["yrun", "srun"])
def test_the_folder_may_have_any_name_and_holds_the_outcome(slurm, launcher):
    folder = "my run=100%41"
    for program, status, outcome in (("true", 0, "done"), (FAILING, 5, "failed")):
        slurm().run(f"{launcher} {TWO_NODES} --yoke-out '{folder}' {program}", status)
        assert summary(folder)["status"] == outcome
    assert [rank["host"] for rank in summary(folder)["ranks"]] == ["n1", "n1", "n2", "n2"]
    assert Path(folder, "stacks.txt").stat().st_mode & 0o077 == 0
    assert "sh on 4 ranks, failed" in slurm().run(f"yoke report '{folder}'").out


@pytest.mark.parametrize("launcher", ["yrun", "srun"])
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--yoke-stall=1m true", "seconds from 1, not '1m'"),
        ("--yoke-watch=maybe true", "on or off, not 'maybe'"),
        ("--yoke-watch=off --yoke-timeout=5 true", "--yoke-timeout needs the watch"),
        ("--wait=5 --yoke-time 5 true", "with --wait is not watched"),
        ("--yoke-out=run probe", "probe is built on yoke"),
    ],
)
def test_an_option_that_cannot_work_is_refused(slurm, launcher, arguments, words):
    assert words in slurm().run(f"{launcher} --yoke {arguments}", None).err
