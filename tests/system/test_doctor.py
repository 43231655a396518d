"""These tests run yoke doctor. Checks of a GPU's driver and of PCI files are in the unit tests."""

import json
import re
import shutil
from pathlib import Path

import pytest
from harness import BUILD, on_test_hosts, torch_folder

QUICK = "yoke doctor --json --no-all-reduce"


def finding(done, check):
    (only,) = (each for each in json.loads(done.out)["findings"] if each["check"] == check)
    return only["status"], f"{only['detail']} -> {only['cure']}"


def test_a_machine_with_no_slurm_and_no_gpu(shell):
    done = shell.run("yoke doctor --json", YOKE_TOPOLOGY="")
    assert {finding(done, check)[0] for check in ("plugin", "PMIx", "gres.conf", "slow nodes")} == {
        "not checked"
    }
    assert (
        finding(done, "all-reduce")[0] == "ok" and json.loads(done.out)["all_reduce"]["ranks"] == 2
    )


@pytest.mark.parametrize("launcher", ["srun --mpi=pmix", "srun --yoke", "yrun"])
def test_across_a_job_step(slurm, launcher):
    done = slurm().run(f"{launcher} -N2 --gres=gpu:2 yoke doctor --device cpu --json")
    result = json.loads(done.out)
    assert [finding(done, check)[0] for check in ("plugin", "PMIx", "interface", "all-reduce")] == [
        "ok"
    ] * 4
    assert "the server takes" in finding(done, "PMIx")[1]
    assert next(each["hosts"] for each in result["findings"] if each["check"] == "plugin") == [
        "n1",
        "n2",
    ]
    speed = result["all_reduce"]
    assert speed["ranks"] == 4 and speed["busbw_gb_s"] == pytest.approx(1.5 * speed["algbw_gb_s"])


def test_a_failed_rendezvous_is_a_finding(slurm):
    cluster = slurm()
    assert (
        "--mpi=pmix" in finding(cluster.run("srun -N2 -n2 yoke doctor --json", 1), "all-reduce")[1]
    )
    assert (
        "UCX_TLS"
        in finding(cluster.run("yrun -N2 yoke doctor --json", 1, UCX_TLS="nothing"), "all-reduce")[
            1
        ]
    )
    done = cluster.run(f"srun --mpi=pmix env PMIX_MCA_psec=^munge,native {QUICK}", 1)
    assert finding(done, "PMIx")[1].endswith("export PMIX_MCA_psec=native")
    done = cluster.run(f"srun --mpi=pmix env PMIX_MCA_gds=other {QUICK}", 1)
    assert finding(done, "PMIx")[1].endswith("export PMIX_MCA_gds=hash")
    assert finding(slurm("--nodes 1 --no-pmix").run(QUICK), "PMIx")[0] == "warning"


def test_the_plugins_release(slurm):
    Path("conf.d").mkdir()
    cluster = slurm(f"--nodes 1 --no-plugin --plugstack 'include {Path.cwd()}/conf.d/*.conf'")
    assert finding(cluster.run(QUICK), "plugin")[0] == "not checked"
    shutil.copy(BUILD / "tests/libwitness.so", "spank_yoke.so")
    good = f"optional {BUILD}/lib/spank_yoke.so"
    for line, status, phrase in (
        (f"optional {Path.cwd()}/spank_yoke.so", 1, "was built for Slurm 17.11"),
        ("optional /absent/spank_yoke.so", 1, "install it on this node"),
        (f"required {BUILD}/lib/spank_yoke.so", 0, "make it optional"),
        (f"{good} partition=main", 0, "ignoring 'partition=main'"),
        (f"optional /absent/spank_pyxis.so\n{good}", 0, "list it before pyxis"),
        (f"{good}\noptional /absent/spank_pyxis.so", 0, "for Slurm"),
    ):
        Path("conf.d/yoke.conf").write_text(f"# a comment\n{line}\n")
        assert phrase in finding(cluster.run(QUICK, status), "plugin")[1]


def test_gres_conf_against_the_topology(slurm):
    cluster = slurm("--nodes 1 --conf '# its gres.conf is changed'")
    gres = Path(cluster.environment["SLURM_CONF"]).with_name("gres.conf")
    status, text = finding(cluster.run(QUICK, SLURMD_NODENAME="n1"), "gres.conf")
    assert status == "warning" and "no Cores=" in text
    near = re.search(r"give it Cores=([\d-]+)", text)[1]
    first, second = (f"Name=gpu File={gres.parent}/dev/gpu{i}" for i in (0, 1))
    for lines, expected, phrase in (
        (f"{first} Cores={near}\n{second} Cores=0", "ok", "2 GPUs"),
        (f"{first} Cores=0\n{second} Cores={near}", "failed", f"give it Cores={near}"),
        (f"NodeName=n[1-4] {first[:-1]}[0-2]", "failed", "lists 3 GPUs for n1, which has 2"),
        (f"{first} Cores={near}\nName=gpu File=/dev/absent", "failed", "/dev/absent"),
        (f"NodeName=n2 {first}\nAutoDetect=nvml", "ok", "AutoDetect"),
    ):
        gres.write_text(lines + "\n")
        status, text = finding(
            cluster.run(QUICK, int(expected == "failed"), SLURMD_NODENAME="n1"), "gres.conf"
        )
        assert status == expected and phrase in text


def test_the_interface_that_excluding_docker_leaves(slurm):
    done = slurm().run("yrun -N2 yoke doctor", 1, NCCL_SOCKET_IFNAME="^docker0")
    assert re.search(
        r"failed +interface +NCCL takes lo, .* other nodes cannot reach\n +cure: ", done.out
    )


def test_a_pytorch_that_cannot_be_read(shell):
    assert str(Path(torch_folder())) in finding(shell.run(QUICK), "PyTorch")[1]
    done = shell.run(f"unshare -rm sh -ec 'mount -t tmpfs none {torch_folder()}; {QUICK}'", 1)
    assert "is gone, or unreadable" in finding(done, "PyTorch")[1]


def test_locked_and_shared_memory(shell):
    setup = "mount -t tmpfs -o size=16m none /dev/shm; mount -t tmpfs none /sys/class"
    setup += "; mkdir -p /sys/class/infiniband/a"
    done = shell.run(f"unshare -rm bash -ec '{setup}; ulimit -l 64; {QUICK}'", 1)
    assert (
        "ulimit -l is 64" in finding(done, "locked memory")[1]
        and finding(done, "locked memory")[0] == "failed"
    )
    assert (
        "16 MiB" in finding(done, "shared memory")[1]
        and finding(done, "shared memory")[0] == "failed"
    )


@pytest.mark.parametrize("slow", ["", "2"])
def test_a_node_with_a_slow_link_is_named(shell, slow):
    command = on_test_hosts(4, "yoke doctor --json")
    done = shell.run(
        command, int(bool(slow)), LINK_RATE="2gbit", SLOW_HOST=slow, SLOW_RATE="200mbit"
    )
    status, text = finding(done, "slow nodes")
    assert (status, re.findall(r"host\d", text)) == (("failed", ["host2"]) if slow else ("ok", []))
    assert json.loads(done.out)["all_reduce"]["busbw_gb_s"] < (0.03 if slow else 0.3)
