"""These tests install the Python package with pip, and run its examples."""

import re
import shutil
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from harness import BUILD, ROOT, TINY, digest, exhaustive, metrics, setting, summary
from PIL import Image

EXAMPLES = ROOT / "examples/python"
HIDDEN = f"unshare -m sh -c 'mount -t tmpfs none {BUILD} && exec \"$@\"' sh"


def make_environment(shell):
    """Makes a user's virtual environment that has PyTorch, and nothing of yoke."""
    shell.run(f"{sys.executable} -m venv env")
    (site,) = Path("env").glob("lib/python*/site-packages")
    # These are links, as a .pth file would lend the environment the other's pip too.
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if not (site / package.name).exists():
            (site / package.name).symlink_to(package)
    return Path("env/bin").resolve()


@pytest.mark.parametrize("source", ["folder", exhaustive("git")])
def test_pip_installs_the_package_and_the_programs(shell, slurm, source):
    programs = make_environment(shell)
    if source == "git":
        what = f"git+file://{ROOT}"
    else:
        # With this build's folders, compiler and flags, the compiler's cache has every file.
        what = f"{ROOT} -Cbuild-dir={BUILD} -Ccmake.define.YOKE_WERROR={setting('YOKE_WERROR')}"
        what += f" -Ccmake.define.CMAKE_CXX_COMPILER={setting('CMAKE_CXX_COMPILER')}"
    shell.start(f"{HIDDEN} {programs}/pip install {what}", PYTHONPATH="").wait(seconds=1100)

    shutil.copy(Path(__file__).with_name("own_loop.py"), ".")
    cluster = slurm("--no-plugin")
    user = {"PATH": f"{programs}:/usr/bin:/bin", "PYTHONPATH": ""}
    cluster.run(f"{HIDDEN} yrun -N2 --gres=gpu:1 python own_loop.py plain", **user)
    cluster.run(f"{HIDDEN} yrun --gres=gpu:2 trainer {TINY} --epochs 1 --out built-in", **user)
    cluster.run(f"{HIDDEN} yoke report run built-in", **user)
    assert [summary(run)["world_size"] for run in ("run", "built-in")] == [2, 2]
    assert list(Path("env").glob("lib/python*/site-packages/yoke/py.typed"))


def example(shell, name, twin, arguments):
    launcher = "yrun --yoke-local -n2" if twin == "many_gpus" else ""
    command = f"{launcher} {sys.executable} {EXAMPLES}/{name}_{twin}.py {arguments}"
    done = shell.start(command).wait(seconds=600)
    assert twin == "one_gpu" or digest(summary())
    return [float(x) for x in re.findall(r"epoch \d+: \w+ ([\d.]+)", done.out + done.err)]


@pytest.mark.parametrize("twin", ["many_gpus", exhaustive("one_gpu")])
def test_the_language_model_example(shell, twin):
    Path("text").write_text((ROOT / "LICENSE").read_text()[500:2000])
    first, second = example(shell, "gpt", twin, "text 2")
    assert second < first - 0.1 < 6


@pytest.mark.parametrize("twin", ["many_gpus", exhaustive("one_gpu")])
def test_the_timm_example(shell, twin):
    noise = np.random.default_rng(0)
    for part, count in (("train", 8), ("val", 3)):
        for label, side in enumerate((2, 64)):
            Path(f"data/{part}/c{label}").mkdir(parents=True)
            for i in range(count):
                picture = Image.fromarray(noise.integers(0, 256, (side, side, 3), np.uint8))
                picture.resize((64, 64)).save(f"data/{part}/c{label}/{i}.png")
    accuracies = example(shell, "timm", twin, "data 5")
    assert len(accuracies) == 5
    if twin == "many_gpus":
        lines = metrics()
        assert [100 * line["val_accuracy"] for line in lines] == pytest.approx(accuracies, abs=0.1)
        assert lines[-1]["loss"] < lines[0]["loss"]
