"""These tests put ranks in the real Apptainer, and behind a plugin that imitates pyxis."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, check_world, column
from watching import TWO_NODES

YOKE = f"--plugstack 'optional {BUILD}/lib/spank_yoke.so'"
PYXIS = f"--plugstack 'required {BUILD}/tests/libpyxis_imitation.so {BUILD}'"
YOKE_FIRST, PYXIS_FIRST, NO_YOKE = (
    f"--no-plugin {plugins}" for plugins in (f"{YOKE} {PYXIS}", f"{PYXIS} {YOKE}", PYXIS)
)
# This program fails unless it is in the imitation's container.
INSIDE = f"sh -c 'test ! -e {BUILD}/bin && exec where'"


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """Returns a root folder that holds only a shell and `where`."""
    root = tmp_path_factory.mktemp("image")
    for name in ("bash", "sh", "env"):
        program = shutil.which(name)
        libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", program], text=True))
        for source, target in [(program, f"/bin/{name}"), *((each, each) for each in libraries)]:
            (root / target[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, root / target[1:])
    shutil.copy(Path(__file__).with_name("where"), root / "bin")
    for folder in ("usr", "etc", "dev", "proc", "sys", "tmp"):
        (root / folder).mkdir(exist_ok=True)
    (root / "usr/bin").symlink_to("../bin")
    return root


@pytest.fixture
def apptainer(slurm):
    cluster = slurm(YOKE_FIRST)
    folder = os.environ.get("YOKE_TEST_APPTAINER")
    path = f"{cluster.environment['PATH']}:{folder}" if folder else cluster.environment["PATH"]
    assert shutil.which("apptainer", path=path), "scripts/test --all installs Apptainer"
    return lambda command, **variables: cluster.run(command, PATH=path, **variables)


def placement(ranks):
    return [(rank["cpus"], rank["env"]["YOKE_GPU"]) for rank in ranks]


@pytest.mark.parametrize("options", ["", "--cleanenv", "-e", "--containall"])
@pytest.mark.parametrize("launcher", ["yrun", "yrun --ntasks-per-node=1 -c2", "srun --yoke"])
def test_a_rank_in_apptainer_has_its_place_and_variables(apptainer, image, launcher, options):
    step = f"{launcher} {TWO_NODES}"
    ranks = apptainer(f"{step} apptainer exec --userns {options} {image} where").ranks()
    check_world(ranks, [2, 2])
    assert placement(ranks) == placement(apptainer(f"{step} where").ranks())


def test_a_script_may_start_apptainer_and_other_variables_stay_out(apptainer, image):
    Path("run.sh").write_text(f"apptainer exec --userns \\\n  --cleanenv {image} where\n")
    ranks = apptainer(
        f"yrun {TWO_NODES} --yoke-tf-config bash run.sh",
        YOKE_PRIVATE="1",
        APPTAINERENV_OMP_NUM_THREADS="7",
    ).ranks()
    assert [json.loads(text)["task"]["index"] for text in column(ranks, "TF_CONFIG")] == [
        0,
        1,
        2,
        3,
    ]
    assert column(ranks, "YOKE_PRIVATE") == [None] * 4
    assert column(ranks, "OMP_NUM_THREADS") == ["7"] * 4


@pytest.mark.parametrize("launcher", ["yrun", "srun --yoke"])
def test_the_plugin_places_a_task_before_pyxis_moves_it(slurm, image, launcher):
    cluster = slurm(YOKE_FIRST)
    done = cluster.run(f"{launcher} {TWO_NODES} --container-image={image}/tmp {INSIDE}")
    check_world(done.ranks(), [2, 2])
    assert placement(done.ranks()) == placement(cluster.run(f"yrun {TWO_NODES} where").ranks())
    assert done.err.count("yoke:") == done.err.count("so the GPUs will wait")


def test_yruns_options_reach_the_plugin_and_a_job_passes_its_container_on(slurm, image):
    cluster = slurm(YOKE_FIRST)
    job = f"salloc {TWO_NODES} --container-image={image}/tmp"
    ranks = cluster.run(f"{job} yrun --yoke-gpus-per-rank 2 {INSIDE}").ranks()
    assert column(ranks, "YOKE_DEVICES") == ["0,1"] * 2
    step = f"yrun {TWO_NODES} --container-image={image}/tmp"
    cluster.run(f"{step} sh -c 'test $RANK = 2 && exit 7; sleep 60'", 7).says("rank 2 on n2")
    cluster.run(f"{step} --yoke-max-restarts=1 sh -c 'test $TORCHELASTIC_RESTART_COUNT = 1'")
    cluster.run(f"{step} --yoke-ranks-per-gpu=2 where", 2).says("--ntasks-per-gpu")
    cluster.run(f"{step} --ntasks-per-node=1 where", 2).says("match it with --ntasks-per-node")


@pytest.mark.parametrize(
    ("site", "launcher", "cure"),
    [
        (PYXIS_FIRST, "yrun", "list spank_yoke.so before pyxis"),
        (PYXIS_FIRST, "srun --yoke", "list spank_yoke.so before pyxis"),
        (NO_YOKE, "yrun", "have yoke's plugin enabled"),
    ],
)
def test_a_task_that_cannot_be_placed_does_not_train_alone(slurm, image, site, launcher, cure):
    done = slurm(site).run(f"{launcher} {TWO_NODES} --container-image={image}/tmp where", None)
    assert not done.says(cure).ranks()


@pytest.mark.parametrize("site", [PYXIS_FIRST, NO_YOKE])
def test_a_container_that_has_yoke_mounted_needs_no_plugin(slurm, image, site):
    container = f"--container-image={image}/tmp --container-mounts={BUILD}:{BUILD}"
    done = slurm(site).run(f"yrun {TWO_NODES} --ntasks-per-node=1 {container} where")
    check_world(done.ranks(), [2, 2])
