"""These tests run the examples of other frameworks on two nodes, with the real packages."""

from pathlib import Path

import pytest
from harness import ROOT, exhaustive, with_python
from watching import TWO_NODES

EXAMPLES = ROOT / "sbatch_examples"
SITE = "--cores 8"
FAN_OUT = f"{TWO_NODES} --ntasks-per-node=1"
WAYS = [
    TWO_NODES,
    FAN_OUT,
    "-N2 --gpus-per-node=2",
    "-G4",
    "-n4 --gpus-per-task=1",
    "-G4 --ntasks-per-gpu=1",
    f"{TWO_NODES} --exclusive",
    f"{TWO_NODES} -n4 -m cyclic",
]
# Each framework has its script, the options that srun would need too, and variables.
FRAMEWORKS = {
    "lightning": ("with_lightning.py", "", {}),
    "transformers": ("with_transformers.py", "", {}),
    "accelerate": ("with_accelerate.py", "", {}),
    "jax": ("with_jax.py", "", {}),
    "openmpi": ("with_mpi4py.py", "", {"MPI4PY_LIBMPI": "libmpi.so.40"}),
    "mpich": ("with_mpi4py.py", "--mpi=pmi2", {"MPI4PY_LIBMPI": "libmpich.so.12"}),
}
# The nodes are one machine, on which Open MPI's shared memory would get one name twice.
LOOPBACK = {"OMPI_MCA_btl": "tcp,self", "OMPI_MCA_btl_tcp_if_include": "lo", "OMPI_MCA_pml": "ob1"}


def variables(cluster, framework):
    found = with_python(cluster) | LOOPBACK | FRAMEWORKS[framework][2]
    if framework == "mpich":
        # mpi4py's wheel asks for MPICH by its upstream name, which Debian has changed.
        Path("libmpi.so.12").symlink_to(next(Path("/usr/lib").glob("*/libmpich.so.12")))
        found["LD_LIBRARY_PATH"] = str(Path.cwd())
    return found


@pytest.mark.parametrize(
    ("framework", "example"),
    [
        ("lightning", "lightning.sbatch"),
        ("transformers", "transformers.sbatch"),
        ("accelerate", "accelerate.sbatch"),
        ("jax", "jax.sbatch"),
        ("openmpi", "mpi4py.sbatch"),
    ],
)
def test_the_example(slurm, framework, example):
    cluster = slurm(SITE)
    script = EXAMPLES / FRAMEWORKS[framework][0]
    done = cluster.submit(
        f"--gres=gpu:1 {EXAMPLES / example} {script}", **variables(cluster, framework)
    )
    assert "2 ranks agree" in done.out


def cases():
    for framework in FRAMEWORKS:
        for way in WAYS:
            quick = framework in ("openmpi", "mpich") and way in (TWO_NODES, FAN_OUT)
            yield (framework, way) if quick else exhaustive(framework, way)


@pytest.mark.parametrize(("framework", "way"), list(cases()))
def test_every_way_of_asking(slurm, framework, way):
    script, options, _ = FRAMEWORKS[framework]
    cluster = slurm(SITE)
    command = f"yrun {way} {options} python3 {EXAMPLES / script}"
    assert "4 ranks agree" in cluster.run(command, **variables(cluster, framework)).out
