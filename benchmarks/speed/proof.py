"""Shows within a few minutes whether yoke is right and fast on this machine's first GPU.

In this order it runs the kernels' checks, the gpu tests, the benchmark's ratios, yoke doctor, and
the trainer under a private Slurm. Each stage has a share of the time, and each result is written as
it comes. The same command goes on with what has failed or was not reached. The exit status is 1 if
anything has failed or a target is missed.
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from . import kernels, training
from .proof_report import Report
from .runs import BUILD, ROOT, Bench, Failed, Work, environment, output_of, yrun

# Each stage ends by this share of the time. The rest is for stopping what still runs.
ENDS = {"checks": 0.12, "tests": 0.32, "ratios": 0.88, "doctor": 0.91, "slurm": 0.96}
SUITES = [str(ROOT / "tests/system" / name) for name in ("test_gpu_kernels.py", "test_gpu.py")]
PYTEST = [sys.executable, "-m", "pytest", f"--rootdir={ROOT}", "-q"]


class OutOfTime(Exception):
    pass


def stop_group(process: subprocess.Popen[bytes]) -> None:
    for sent, patience in ((signal.SIGTERM, 2), (signal.SIGKILL, 2)):
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, sent)
            process.wait(patience)


class Proof:
    def __init__(self, options: argparse.Namespace) -> None:
        self.began, self.seconds = time.monotonic(), 60 * options.minutes
        self.on_gpu, self.folder = not options.rehearse, options.out.resolve()
        (self.folder / "logs").mkdir(parents=True, exist_ok=True)
        machine = "; ".join(f"{name}: {value}" for name, value in training.hardware().items())
        rehearsal = "A rehearsal on CPUs, with sepcnn alone. It says nothing of a GPU. "
        self.report = Report(self.folder, rehearsal * options.rehearse + machine)
        cores = sorted(os.sched_getaffinity(0))
        self.bench = Bench(1, os.environ["YOKE_TEST_DATA"], cores[:2], True)
        self.workers = max(2, len(cores) * 5 // 8)

    def left(self, stage: str) -> float:
        return float(self.began + ENDS[stage] * self.seconds - time.monotonic())

    def work_for(self, model: str) -> Work:
        if self.on_gpu:
            return training.gpu_work(self.bench, model)
        return replace(training.cpu_work(self.bench, "sepcnn"), ranks=1)

    def run(self, name: str, command: Sequence[str], stage: str, **variables: str) -> str:
        """Runs a command in a folder of its own, until the stage ends. Returns the outcome."""
        if self.left(stage) <= 0:
            return "not reached"
        log = self.folder / "logs" / (re.sub(r"[^\w.=-]+", "_", name)[-200:] + ".log")
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
            log.open("w") as out,
        ):
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=environment(self.on_gpu) | variables,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=out,
                start_new_session=True,
            )
            try:
                status = process.wait(self.left(stage))
            except subprocess.TimeoutExpired:
                return "not reached"
            finally:
                stop_group(process)
        if status != 0:
            return "failed"
        return (
            "skipped"
            if re.search(r"^1 skipped", log.read_text(errors="replace"), re.M)
            else "passed"
        )

    def record(
        self,
        stage: str,
        commands: Mapping[str, Sequence[str]],
        workers: int = 1,
        until: str = "",
        **variables: str,
    ) -> None:
        def one(name: str) -> None:
            outcome = self.run(name, commands[name], until or stage, **variables)
            self.report.add(stage, name, outcome)
            print(f"{time.monotonic() - self.began:4.0f} s  {outcome:12}{name}", flush=True)

        with ThreadPoolExecutor(workers) as pool:
            list(pool.map(one, [name for name in commands if not self.report.has(stage, name)]))

    def checks(self) -> None:
        """Under --kernels fused, the trainer fails unless every kernel agrees with the library."""
        commands = {}
        for precision in ("bf16", "fp16") if self.on_gpu else ("fp32",):
            for model in kernels.TARGETS:
                work = replace(self.work_for(model), precision=precision, steps=5)
                data = work.data.replace(":100000", ":1024")
                command = replace(work, data=data, cores=()).command("yoke", Path("run"))
                commands[f"{work.model} in {precision}"] = [*command, "--kernels=fused"]
        # Each holds a full batch's memory twice, for its graph and for the eager steps.
        self.record("checks", commands, workers=4)

    def test_commands(self, selection: str) -> dict[str, list[str]]:
        collect = [*PYTEST, "--collect-only", "-m", selection, *SUITES]
        try:
            listing = output_of(collect)
        except Failed:
            return {"collecting the tests": collect}  # It fails again, and leaves a log.
        names = [line for line in listing.splitlines() if "::" in line]
        return {name.rpartition("/")[2]: [*PYTEST, str(ROOT / name)] for name in names}

    def tests(self) -> None:
        self.record("tests", self.test_commands("not alone"), self.workers)

    def fill_the_peers_cache(self, model: str) -> None:
        """Compiling keeps a core busy for minutes, so it runs beside the checks and the tests."""
        work = replace(self.work_for(model), warm_up=1, steps=2)
        if not self.report.has("ratios", f"`{model}`"):
            command = work.command(kernels.best_peer(work), Path())
            self.run(f"compiling {model}", command, "tests", TORCHINDUCTOR_COMPILE_THREADS="2")

    def ratios(self) -> None:
        def out_of_time(*_: object) -> None:
            raise OutOfTime

        signal.signal(signal.SIGALRM, out_of_time)
        with suppress(OutOfTime):
            signal.setitimer(signal.ITIMER_REAL, max(self.left("ratios"), 1e-3))
            for title, measure in kernels.gpu_rows(self.bench, self.work_for).items():
                if self.report.has("ratios", title) or not (self.on_gpu or title == "`sepcnn`"):
                    continue
                try:
                    comparison = measure()
                except Failed as error:
                    self.report.add("ratios", title, {"error": str(error)})
                    print(f"{title} failed: {error}", flush=True)
                else:
                    self.report.add("ratios", title, comparison.as_json())
                    print(*comparison.rows(), sep="\n", flush=True)
            signal.setitimer(signal.ITIMER_REAL, 0)

    def doctor(self) -> None:
        self.record("doctor", {"yoke doctor": [*yrun(1), str(BUILD / "bin/yoke"), "doctor"]})

    def slurm(self) -> None:
        gpus = ["--gpus=real"] if self.on_gpu else ["--nodes=1", "--gpus=1"]
        command = [str(ROOT / "scripts/cluster"), "--no-pmix", *gpus, "--"]
        command += ["srun", "--gres=gpu:1", "trainer"]
        command = with_an_address() + command
        variables = {"TRAINER_DATA": self.bench.data} | (
            {} if self.on_gpu else {"TRAINER_STEPS": "3"}
        )
        self.record("slurm", {"srun --gres=gpu:1 trainer": command}, 1, "", **variables)


def with_an_address() -> list[str]:
    """Returns a prefix that gives a command what Slurm needs, and a borrowed machine may lack.

    That is a host name which resolves, and an address other than 127.0.0.1.
    """
    name = "hostname localhost"
    network = "ip link set lo up && ip address add 127.0.0.2/8 dev lo"
    for spaces, set_up in (("-un", f"{name} && {network}"), ("-u", name)):
        prefix = ["unshare", spaces, "sh", "-c", f'{set_up} && exec "$@"', "sh"]
        if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return prefix
    return []


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("run proof", description=__doc__)
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("proof"),
        metavar="DIR",
        help="the folder for report.md, results.json and the logs (default: proof)",
    )
    parser.add_argument("--minutes", type=float, default=8, help="the time limit (default 8)")
    parser.add_argument(
        "--only", nargs="+", choices=ENDS, default=list(ENDS), help="run only these stages"
    )
    parser.add_argument("--rehearse", action="store_true", help="try this command out on CPUs")
    options = parser.parse_args()
    if not options.minutes > 0:
        parser.error("--minutes takes a number above 0")
    if not options.rehearse and not Path("/dev/nvidiactl").exists():
        parser.error("this machine has no NVIDIA GPU; --rehearse tries the command out without one")
    return options


def main() -> int:
    options = parse_options()
    proof = Proof(options)
    # The peer's compiled code is kept, but not its tuning, which the tests beside it would spoil.
    os.environ["TORCHINDUCTOR_AUTOTUNE_LOCAL_CACHE"] = "0"
    # The same goes for the timings of yoke's own kernels.
    with tempfile.TemporaryDirectory() as crowded, tempfile.TemporaryDirectory() as quiet:
        os.environ["YOKE_CACHE"] = crowded
        with ThreadPoolExecutor(len(kernels.TARGETS)) as compilers:
            if "ratios" in options.only:
                compilers.map(
                    proof.fill_the_peers_cache, kernels.TARGETS if proof.on_gpu else ["sepcnn"]
                )
            for stage in ("checks", "tests"):
                if stage in options.only:
                    getattr(proof, stage)()
        os.environ["YOKE_CACHE"] = quiet
        for stage in ("ratios", "doctor", "slurm"):
            if stage in options.only:
                getattr(proof, stage)()
        if "tests" in options.only:
            proof.record("tests", proof.test_commands("alone"), until="slurm")
    print("\n" + proof.report.text())
    return 0 if proof.report.is_clean() else 1


if __name__ == "__main__":
    sys.exit(main())
