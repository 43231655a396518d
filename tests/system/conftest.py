import os

import pytest

# Suites run side by side, and OpenMP threads that spin would then keep each other off the cores.
os.environ.setdefault("GOMP_SPINCOUNT", "0")
pytest.register_assert_rewrite("exporting", "harness", "watching")

from harness import FASHION, Cluster, Shell, clean_environment  # noqa: E402


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def shell():
    """This machine, with no Slurm and no GPU."""
    quiet = {"CUDA_VISIBLE_DEVICES": "", "UCX_NET_DEVICES": "lo", "SLURM_CONF": "/dev/null"}
    local = Shell(clean_environment() | quiet)
    yield local
    local.stop_all()


@pytest.fixture
def gpu():
    loopback = {"NCCL_SOCKET_IFNAME": "lo", "UCX_NET_DEVICES": "lo", "NCCL_IB_DISABLE": "1"}
    shell = Shell(clean_environment() | loopback | {"TRAINER_DATA": str(FASHION)})
    yield shell
    shell.stop_all()


@pytest.fixture(scope="session")
def running_clusters():
    running = {}
    yield running
    for cluster in running.values():
        cluster.close()


@pytest.fixture
def slurm(running_clusters):
    """Gives the private Slurm that scripts/cluster starts for some options."""

    def find(options=""):
        if options not in running_clusters:
            running_clusters[options] = Cluster(options)
        return running_clusters[options]

    yield find
    for cluster in running_clusters.values():
        cluster.stop_all()
        cluster.run("scancel --me")
