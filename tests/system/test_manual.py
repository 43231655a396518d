"""Runs the commands of the manual, page by page, as they are written.

The environment cuts each run to two training steps.
"""

import re
from pathlib import Path

import numpy as np
import pytest
from harness import BUILD, ROOT, prose_of, summary, with_python
from PIL import Image

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
PROGRAMS = (
    r"srun|sbatch|squeue|scancel|yrun|trainer|yoke|cmake|cpack|git|ln|cp|export|module|scripts/\S+"
)
# Commands that are not run here, each with the test that runs it or the reason.
ELSEWHERE = {
    "scripts/test": "it is what runs this",
    "scripts/lint": "CI runs it",
    "scripts/demo": "test_slow.py",
    "scripts/setup": "test_home.py",
    "cmake --install": "test_install.py",
    "cmake -S examples/char_transformer": "test_install.py",
    "yrun -N2 --gres=gpu:2 char/": "test_install.py",
    "module load": "test_install.py",
    "cpack": "test_install.py",
    "yrun -N2 --gres=gpu:4 torchrun": "test_launchers.py",
    "yrun -N2 --gres=gpu:4 accelerate": "test_launchers.py",
    "yrun -N2 --gres=gpu:4 apptainer": "test_containers.py",
    "yrun -N2 --gres=gpu:4 --container-image": "test_containers.py",
    "git archive": "it takes rpmbuild",
    "ln -s": "install_packages, in a system that can be thrown away",
    "yoke doctor --no-all-reduce >/var/log": "it would write there",
}
HOURS = "gpus,hours\n1,53\n2,26\n4,16\n6,14\n8,13\n"


def commands_of(page):
    """Yields each command with the output that the page shows for it, if any."""
    text = prose_of(page)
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
        Image.fromarray(noise.integers(0, 256, (32, 32, 3), np.uint8)).save(
            f"photos/c{i % 2}/{i}.png"
        )
    Path("train.py").write_text("import os; assert int(os.environ['WORLD_SIZE']) == 8\n")
    Path("hours.csv").write_text(HOURS)
    shell.run("ln -s photos PATH")
    shell.run(f"cmake --install {BUILD} --prefix .local")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(commands_of(page))], ids=lambda page: page.name
)
def test_the_commands_of(slurm, page):
    # A newcomer's site has no plugin, and the sbatch examples ask for 16 cores.
    first_job = page.name == "first-job.md"
    cluster = slurm(
        "--gpus 4 --cores 16 --no-plugin" if first_job else "--nodes 4 --gpus 8 --cores 8"
    )
    lay_out_what_the_pages_name(cluster)
    variables = with_python(cluster) | {
        "HOME": str(Path.cwd()),
        "TRAINER_STEPS": "2",
        "TRAINER_BATCH_PER_GPU": "2",
    }
    if page.name == "cluster.md":
        variables["TRAINER_DATA"] = "photos"  # The default has 10,000 pictures to validate.
    cluster.run("cp $YOKE_TOPOLOGY node.xml")
    if page.name == "fine-tuning.md":
        cluster.run(
            "trainer --model resnet18 --data photos --out first && cp first/model.safetensors .",
            **variables,
        )
    if page.name == "own-model.md":
        Path("export.py").write_text(first_script_of(page))
        cluster.run("python3 export.py", **variables)
    if page.name == "python.md":
        Path("train.py").write_text(first_script_of(page))
    if page.name == "scaling.md":
        cluster.run("trainer --model mlp --out run", **variables)
    for command, shown in commands_of(page):
        if command.startswith("sbatch "):
            # This waits for the job to succeed, as later commands use its results.
            cluster.submit(command.removeprefix("sbatch "), **variables)
            continue
        done = cluster.start(command, **variables | for_command(command)).wait(seconds=600)
        if "--from" in command:
            assert done.out.strip() == shown
        elif shown:
            # The figures and the verdict are this machine's, but the other lines begin as shown.
            optional = {"time", "cause", "cure", "noise", "best"}
            assert set(first_words(shown)) - optional <= set(first_words(done.out))
    if first_job:
        check_what_the_first_job_leaves()


def first_script_of(page):
    return re.search(r"```python\n(.*?)```", page.read_text(), re.S)[1]


def check_what_the_first_job_leaves():
    assert (summary("pets")["status"], summary("pets")["world_size"]) == ("done", 4)
    assert "resume from step 2" in Path("job.out").read_text()
    assert Path("pets/model.safetensors").exists() and Path("pets/report.html").exists()
    header, *rows = Path("predictions.csv").read_text().splitlines()
    assert (header, len(rows)) == ("file,class,label,probability", 16)


def for_command(command):
    if command.startswith("yoke scale --gpus"):
        return {"TRAINER_STEPS": "14", "TRAINER_IMAGE_SIZE": "32", "TRAINER_EPOCHS": "1000"}
    # With no Slurm, the cluster's emulated GPUs are not this machine's.
    return {"CUDA_VISIBLE_DEVICES": ""} if "--yoke-local" in command else {}


def first_words(text):
    return [line.split()[0] for line in text.splitlines() if line.strip()]
