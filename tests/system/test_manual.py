"""Runs the commands of the manual, page by page, as they are written. Runs are cut to two steps by the environment."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import BUILD, ROOT
from PIL import Image

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
PROGRAMS = r"srun|yrun|trainer|yoke|sbatch|cmake|cpack|git|ln|scripts/\S+"
ELSEWHERE = {
    "scripts/test": "it is what runs this",
    "scripts/lint": "CI runs it",
    "scripts/demo": "test_slow.py",
    "scripts/setup": "test_home.py",
    "cmake --install": "test_install.py",
    "cpack": "test_install.py",
    "git archive": "it takes rpmbuild",
    "ln -s": "install_packages, in a system that can be thrown away",
    "yoke doctor --no-all-reduce >/var/log": "it would write there",
}
HOURS = "gpus,hours\n1,53\n2,26\n4,16\n6,14\n8,13\n"


def commands_of(page):
    """Each with the output that the page shows for it, if any."""
    text = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    for prompt, line, below in re.findall(
        rf"^    (\$ )?((?:{PROGRAMS})(?: .*)?)\n(?=((?:(?:    .*)?\n)*))", text, re.M
    ):
        command = re.sub(r" +#.*| \[.*?\]", "", line)
        if not command.startswith(tuple(ELSEWHERE)):
            yield command, re.sub("^    ", "", below.strip("\n"), flags=re.M) if prompt else ""


def lay_out_what_the_pages_name(shell):
    noise = np.random.default_rng(0)
    for i in range(16):
        Path(f"photos/c{i % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise.integers(0, 256, (32, 32, 3), np.uint8)).save(f"photos/c{i % 2}/{i}.png")
    Path("train.py").write_text("import os; assert int(os.environ['WORLD_SIZE']) == 8\n")
    Path("hours.csv").write_text(HOURS)
    shell.run(f"ln -s {ROOT}/examples {ROOT}/LICENSE . && ln -s photos PATH")
    shell.run(f"cmake --install {BUILD} --prefix .local")


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands_of(page))], ids=lambda page: page.name)
def test_the_commands_of(slurm, page):
    cluster = slurm("--nodes 4 --gpus 8 --cores 8")
    lay_out_what_the_pages_name(cluster)
    variables = {
        "HOME": str(Path.cwd()),
        "PATH": f"{Path(sys.executable).parent}:{cluster.environment['PATH']}",
        "TRAINER_STEPS": "2",
        "TRAINER_BATCH_PER_GPU": "2",
    }
    cluster.run("cp $YOKE_TOPOLOGY node.xml")
    if page.name == "data-and-models.md":
        cluster.run("trainer --model resnet18 --data photos --out first && cp first/model.safetensors .", **variables)
    if page.name == "scaling.md":
        cluster.run("trainer --model mlp --out run", **variables)
    for command, shown in commands_of(page):
        done = cluster.start(command, **variables | for_command(command)).wait(seconds=600)
        if "--from" in command:
            assert done.out.strip() == shown
        elif shown:
            # Figures and places are this machine's, but each line begins as shown.
            assert set(first_words(shown)) - {"cause", "time"} <= set(first_words(done.out))


def for_command(command):
    if command.startswith("yoke scale --gpus"):
        return {"TRAINER_STEPS": "30", "TRAINER_IMAGE_SIZE": "32", "TRAINER_EPOCHS": "1000"}
    # With no Slurm, the cluster's emulated GPUs are not this machine's.
    return {"CUDA_VISIBLE_DEVICES": ""} if "--yoke-local" in command else {}


def first_words(text):
    return [line.split()[0] for line in text.splitlines() if line.strip()]
