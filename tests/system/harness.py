"""Runs yoke's real programs, on this machine or on a private Slurm."""

import errno
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("YOKE_BUILD", ROOT / "build"))
PROBE = BUILD / "tests/probe"
FASHION = Path(os.environ.get("YOKE_TEST_DATA", "/usr/share/datasets/fashion-mnist"))
TINY = "--model mlp --data synthetic:1x8x8:4:512"
ACCOUNT = r"\w+: (world |model |batch |rate  |out   |resume|time  |cause |cure  |done  |saved ) "
# The best type of --mpi that this Slurm has.
MPI = os.environ.get("YOKE_TEST_MPI", "pmix")
WEIGHTS = "trainer: weights "
# Before a program: NCCL then takes the private cluster's nodes for different machines.
AS_HOSTS = """sh -c 'NCCL_HOSTID=$SLURMD_NODENAME exec "$@"' sh"""
PATIENCE = float(os.environ.get("YOKE_TEST_PATIENCE", 120))  # seconds before a test gives up


def clean_environment():
    foreign = (
        "SLURM",
        "SRUN_",
        "SBATCH_",
        "PMIX_",
        "TRAINER_",
        "OMP_",
        "MASTER_",
        "YOKE_TOPOLOGY",
        "YOKE_COMPUTE",
    )
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(foreign)
    }
    return environment | {
        "PATH": f"{BUILD / 'bin'}:{BUILD / 'tests'}:{Path(__file__).parent}:{os.environ['PATH']}"
    }


def on_test_hosts(count, command):
    """The command that runs a rank of `command` on each of several test hosts."""
    network = "ip link set lo up && ip link add name switch up type bridge"
    wrapper = f"{sys.executable} -IS {ROOT}/scripts/lib/hosts.py"
    # From its own network namespace, a program could not tell the watch that it needs none.
    yrun = f"yrun --yoke-local --yoke-watch=off -n{count}"
    return f"unshare -rn sh -c '{network} && exec {yrun} {wrapper} {command}'"


def exhaustive(*values):
    """Returns a case of a parametrized test that only scripts/test --exhaustive runs."""
    return pytest.param(*values, marks=pytest.mark.exhaustive)


def failing(path, call="read", error=errno.EIO, **more):
    """The variables that make a system call fail on the paths that match."""
    settings = {"path": f"{Path.cwd()}/{path}", "call": call, "errno": error} | more
    variables = {f"FAIL_{name.upper()}": str(value) for name, value in settings.items()}
    return variables | {"LD_PRELOAD": str(BUILD / "tests/libfailing_storage.so")}


def wait_until(condition, seconds=PATIENCE):
    end = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < end, "waited in vain"
        time.sleep(0.02)
    return result


def state_of(task):
    """Takes the /proc folder of a process or a thread. One that is gone counts as a zombie."""
    try:
        return Path(task, "stat").read_text().rsplit(")", 1)[1].split()[0]
    except OSError:
        return "Z"


def is_alive(pid):
    return state_of(f"/proc/{pid}") != "Z"


class Process:
    """A shell command that is running, or has run."""

    def __init__(self, command, environment, text=None):
        self.files = tempfile.TemporaryDirectory()
        self.paths = [Path(self.files.name, name) for name in ("in", "out", "err")]
        self.paths[0].write_text(text or "")
        with (
            self.paths[0].open() as stdin,
            self.paths[1].open("a") as stdout,
            self.paths[2].open("a") as stderr,
        ):
            self.child = subprocess.Popen(
                ["bash", "-c", command], env=environment, stdin=stdin, stdout=stdout, stderr=stderr
            )

    @property
    def out(self):
        return self.paths[1].read_text(errors="replace")

    @property
    def err(self):
        return self.paths[2].read_text(errors="replace")

    @property
    def messages(self):
        """Returns yoke's lines on standard error, less warnings and DataParallel's account."""
        lines = re.findall(
            r"^(?:yoke|yrun|trainer|probe|plain_rank|own_model|nccl_sum|char_transformer): .*",
            self.err,
            re.MULTILINE,
        )
        usual = re.compile(f"{ACCOUNT}|{WEIGHTS}|.*warning")
        return [line for line in lines if not usual.match(line)]

    def wait(self, status=0, seconds=PATIENCE):
        """With a status of None, any failure will do."""
        try:
            code = self.child.wait(seconds)
        except subprocess.TimeoutExpired:
            self.child.kill()
            raise AssertionError(
                f"still running after {seconds} s\n{self.out}\n{self.err}"
            ) from None
        assert code != 0 if status is None else code == status, (
            f"status {code}\n{self.out[-3000:]}\n{self.err}"
        )
        return self

    def says(self, *phrases):
        """That there is exactly one message, and what it holds."""
        assert len(self.messages) == 1, self.err
        for phrase in phrases:
            assert phrase in self.messages[0]
        return self

    def ranks(self):
        """What `probe where` or `where` printed."""
        found = [json.loads(line) for line in self.out.splitlines() if line.startswith("{")]
        return sorted(found, key=lambda rank: rank["rank"])

    def pids(self, count):
        """Of the ranks of `probe loop`, once they have all started."""
        pattern = re.compile(r"rank (\d+) is process (\d+)")
        wait_until(lambda: self.child.poll() is not None or len(pattern.findall(self.out)) == count)
        assert len(pattern.findall(self.out)) == count, self.err
        return [int(pid) for _, pid in sorted(pattern.findall(self.out))]


class Shell:
    def __init__(self, environment):
        self.environment = environment
        self.started = []

    def start(self, command, text=None, **variables):
        self.started.append(Process(command, self.environment | variables, text))
        return self.started[-1]

    def run(self, command, status=0, text=None, **variables):
        return self.start(command, text, **variables).wait(status)

    def train(self, flags, ranks=1, out="run", status=0, **variables):
        """With no Slurm. The summary is the result's `summary`."""
        done = self.run(
            f"yrun --yoke-local -n{ranks} trainer --out {out} {flags}", status, **variables
        )
        done.summary = summary(out) if Path(out, "summary.json").exists() else None
        return done

    def stop_all(self):
        for process in self.started:
            if process.child.poll() is None:
                process.child.send_signal(signal.SIGKILL)
                process.child.wait()
        self.started.clear()


class Cluster(Shell):
    """A private Slurm, which lasts until it is closed."""

    def __init__(self, options):
        self.holder = subprocess.Popen(
            [
                ROOT / "scripts/cluster",
                *shlex.split(options),
                "--",
                "sh",
                "-c",
                "env -0; exec cat >/dev/null",
            ],
            env=clean_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        text = b""
        while b"SLURM_CONF=" not in text or not text.endswith(b"\0"):
            chunk = self.holder.stdout.read1()
            assert chunk, "the private Slurm did not start"
            text += chunk
        super().__init__(dict(entry.split("=", 1) for entry in text.decode().split("\0") if entry))

    def batch(self, options, script, status=0):
        """Runs a batch job to its end. (sbatch --wait would poll too slowly.)"""
        Path("job.sh").write_text(f"#!/bin/bash\n{script}\n")
        return self.submit(f"{options} job.sh", status)

    def submit(self, arguments, status=0, **variables):
        done = self.run(f"sbatch --parsable -o job.out -e job.err {arguments}", **variables)
        job = done.out.strip()
        wait_until(lambda: not self.run(f"squeue -h -j {job}").out)
        done.paths[1:] = [Path("job.out").resolve(), Path("job.err").resolve()]
        assert f" ExitCode={status}:" in self.run(f"scontrol show job {job}").out, (
            done.out + done.err
        )
        return done

    def close(self):
        self.holder.communicate()


def setting(name):
    """Returns a value of this build's CMake cache."""
    return re.search(rf"^{name}:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M)[1]


def torch_folder():
    return setting("YOKE_TORCH")


def prose_of(page):
    """Returns a page of the manual without its fenced code."""
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def summary(folder="run"):
    return json.loads(Path(folder, "summary.json").read_text())


def metrics(folder="run"):
    path = Path(folder, "metrics.jsonl")
    if not path.exists():
        return []
    # A resumed run cuts the file or extends its last line, so two reads may not fit together.
    with path.open("rb", buffering=0) as file:
        text = file.read(os.fstat(file.fileno()).st_size)
    return [json.loads(line) for line in text.split(b"\n")[:-1]]


def digest(result):
    """Of a run's weights, which must be the same on all its ranks."""
    (only,) = {rank["weights_digest"] for rank in result["ranks"]}
    return only


def column(ranks, name):
    return [rank["env"].get(name) for rank in ranks]


def check_world(ranks, per_node):
    """Checks that the ranks form one world, with so many on each node and a GPU each."""
    size = len(ranks)
    assert [rank["rank"] for rank in ranks] == list(range(size))
    assert {rank["size"] for rank in ranks} == {size}
    nodes = {}
    for rank in ranks:
        variables = rank["env"]
        nodes.setdefault(variables["SLURMD_NODENAME"], []).append(variables)
        assert (
            variables["RANK"]
            == variables["SLURM_PROCID"]
            == variables.get("PMIX_RANK", variables["RANK"])
        )
        assert variables["WORLD_SIZE"] == variables["SLURM_NTASKS"]
        assert variables["LOCAL_RANK"] == variables["SLURM_LOCALID"] == variables["YOKE_DEVICE"]
        assert variables["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"
    assert [len(nodes[name]) for name in sorted(nodes)] == per_node
    for here in nodes.values():
        assert len({variables["YOKE_GPU"] for variables in here}) == len(here)
        for variables in here:
            assert (
                int(variables["LOCAL_WORLD_SIZE"])
                == len(here)
                == len(variables["CUDA_VISIBLE_DEVICES"].split(","))
            )
    assert len({(rank["env"]["MASTER_ADDR"], rank["env"]["MASTER_PORT"]) for rank in ranks}) == 1


def with_python(shell):
    """Returns a PATH that has the tests' Python first, and its packages' programs."""
    folders = [Path(sys.executable).parent, Path(setting("YOKE_PYTHON_PATH"), "bin")]
    return {"PATH": ":".join([*map(str, folders), shell.environment["PATH"]])}


def trainer_pids():
    """By rank, the processes of the trainer that was started in the working directory."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "comm").read_text() == "trainer\n" and (
                process / "cwd"
            ).resolve() == Path.cwd():
                found[
                    int(re.search(rb"(?:^|\0)RANK=(\d+)", (process / "environ").read_bytes())[1])
                ] = int(process.name)
        except (OSError, TypeError):
            continue
    return found
