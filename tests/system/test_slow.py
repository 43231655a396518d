"""These tests run the demo and the bundle, which take too long for every run of the tests."""

import sys
import tarfile
from pathlib import Path

import PIL
from harness import BUILD, ROOT, digest, summary


def test_the_demo(shell):
    done = shell.start(f"{ROOT}/scripts/demo --out run", YOKE_BUILD=str(BUILD)).wait(seconds=900)
    assert ("emulated" in done.err) != Path("/dev/nvidiactl").exists()
    assert (
        summary()["eval"]["correct"] >= 8500
        and summary()["samples_seen"] == 60000
        and digest(summary())
    )


def test_the_bundle_runs_away_from_the_build_and_the_systems_libraries(shell):
    shell.start(f"{ROOT}/scripts/bundle bundle.tar.xz").wait(seconds=600)  # It compiles first.
    assert Path("bundle.tar.xz").stat().st_size < 60 << 20
    with tarfile.open("bundle.tar.xz") as archive:
        carried = {
            Path(name).name for name in archive.getnames() if "/system/" in name and ".so" in name
        }
    # The system's own Python and bash need these too.
    carried = {name for name in carried if not name.startswith(("libz.", "libtinfo."))}
    hide = "".join(
        f"mount --bind /dev/null {path}; "
        for name in carried
        for path in Path("/usr/lib").glob(f"*/{name}")
    )
    assert "libucp" in hide and "libpmix" in hide
    (slurm,) = Path("/usr/lib").glob("*/slurm-wlm")
    hide += f"mount -t tmpfs none {slurm}; mount --bind /dev/null /usr/sbin/slurmstepd; "
    hide += f"mount -t tmpfs none {BUILD}; mount -t tmpfs none /usr/share/datasets; "
    Path("script").write_text(
        f"set -e; tar xf bundle.tar.xz; ip link set lo up; {hide} export PYTHON={sys.executable}\n"
        "yoke/run yrun --yoke-local -n2 probe collectives\n"
        "yoke/run yrun --yoke-local -n2 trainer --model mlp --epochs 1\n"
        f"PYTHONPATH={Path(PIL.__file__).parents[1]} "  # The benchmarks need torchvision's Pillow.
        "yoke/run proof --rehearse --only checks doctor slurm || tail proof/logs/*\n"
        "CUDA_VISIBLE_DEVICES= yoke/run"
    )
    done = shell.start("env -u YOKE_BUILD -u PYTHONPATH unshare -mn bash script").wait(seconds=400)
    assert "2 ranks agree" in done.out and "done   accuracy" in done.out and "skipped" in done.out
    report = Path("proof/report.md").read_text()
    assert report.startswith("A rehearsal on CPUs") and report.count("| 1 passed |") == 3, done.out
    assert "done   accuracy" in Path("proof/logs/srun_--gres=gpu_1_trainer.log").read_text()

    def titles(text):
        return [line.split("|")[1] for line in text.splitlines() if line.startswith("|")]

    assert "\n".join(titles(report)) in "\n".join(
        titles((ROOT / "docs/performance.md").read_text())
    )
