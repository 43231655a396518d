"""These tests check what an administrator relies on.

No mistake drains a node or touches another job step, and root reads no user's input.
"""

import os
import pwd
import re
import shutil
import tempfile
import time
from pathlib import Path

import pytest
from harness import BUILD, ROOT, Cluster, column, wait_until

USER = pwd.getpwnam("daemon")


def slurmd_log(cluster):
    return (
        Path(cluster.environment["SLURM_CONF"]).with_name("n1").joinpath("slurmd.log").read_text()
    )


def assert_healthy(cluster):
    wait_until(lambda: not cluster.run("squeue -h").out)
    assert cluster.run("sinfo -h -o %T").out == "idle\n"


@pytest.fixture(scope="module")
def public():
    """Gives an installation, and a folder to work in, that any user can reach."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        for part in ("bin", "lib", "libexec"):
            shutil.copytree(BUILD / part, Path(name, part), symlinks=True)
        shutil.copy(ROOT / "tests/system/where", Path(name, "bin"))
        Path(name, "plugins").mkdir()
        shutil.copy(BUILD / "tests/libwitness.so", Path(name, "plugins/hwloc_witness.so"))
        Path(name).chmod(0o1777)
        yield Path(name)


@pytest.fixture(scope="module", params=["optional", "required"])
def site(request, public):
    """Gives a cluster whose daemons are root's, and a way to use it as somebody else."""
    assert os.geteuid() == 0, "these tests need root"
    line = f"{request.param} {public}/lib/spank_yoke.so"
    cluster = Cluster(f"--nodes 1 --all-users --no-plugin --plugstack '{line}'")
    become = f"cd {public}; exec setpriv --reuid={USER.pw_uid} --regid={USER.pw_gid} --clear-groups"
    cluster.as_user = lambda command, **variables: cluster.start(
        f"{become} {command}", PATH=f"{public}/bin:/usr/bin:/bin", HOME=str(public), **variables
    )
    yield cluster
    cluster.close()


def test_a_users_files_and_hwloc_variables_are_read_only_as_the_user(site, public):
    secret = public / "secret.xml"
    shutil.copy(site.environment["YOKE_TOPOLOGY"], secret)
    secret.chmod(0o600)
    site.run("srun --yoke --gres=gpu:2 where", YOKE_TOPOLOGY=str(secret))
    site.as_user("srun --yoke --gres=gpu:2 where", YOKE_TOPOLOGY=str(secret)).wait(2).says(
        "Permission denied"
    )

    log = public / f"witness-{time.time()}"
    log.touch()
    log.chmod(0o666)
    done = site.as_user(
        "srun --yoke --gres=gpu:2 where",
        HWLOC_PLUGINS_PATH=f"{public}/plugins",
        WITNESS_LOG=str(log),
    )
    assert column(done.wait().ranks(), "RANK") == ["0", "1"]
    assert set(log.read_text().split()) == {str(USER.pw_uid)}
    assert_healthy(site)


def test_nothing_that_a_user_gives_drains_the_node_or_touches_another_job(site, public):
    bystander = site.start("exec srun --gres=gpu:1 -n1 sleep 1000")
    wait_until(lambda: site.run("squeue -h -t running").out)
    Path(public, "junk.xml").write_bytes(os.urandom(4096))
    Path(public, "deep.xml").write_text(
        '<topology version="2.0">' + '<object type="Group">' * 200_000
    )
    mistakes = [
        *(
            f"YOKE_TOPOLOGY={name}"
            for name in ("junk.xml", "deep.xml", "/dev/zero", "/", "%s%n" * 2000)
        ),
        *(
            f"SLURM_YOKE_STAGE='{words}'"
            for words in ("--ranks-per-gpu=99999999999", "--local --ranks=4096", "{}")
        ),
        "_SLURM_SPANK_OPTION_yoke_yoke=%n%n",
        "SLURM_SPANK__SLURM_SPANK_OPTION_yoke_yoke=maybe",
        "SLURM_STEP_NODELIST='n[1-1000000000]' SLURM_STEP_TASKS_PER_NODE='1(x1000000000)'",
        "MASTER_PORT=-1 OMP_NUM_THREADS=x YOKE_PLACED=1.0 PMIX_MCA_psec=nothing",
    ]
    for variables in mistakes:
        # Each runs as a job step and as a batch job, where a plugin's error would drain the node.
        site.as_user(f"env {variables} srun --yoke --gres=gpu:1 -c1 where").child.wait(60)
        site.as_user(
            f"env {variables} sbatch --gres=gpu:1 -o /dev/null --wrap 'srun --yoke where'"
        ).child.wait(60)
        wait_until(lambda: not site.run(f"squeue -h -u {USER.pw_name}").out)
    assert bystander.child.poll() is None
    site.run("scancel --me")
    assert_healthy(site)
    assert "NODE_FAIL" not in site.run("scontrol show job").out and "fatal" not in slurmd_log(site)
    assert len(site.as_user("srun --yoke --gres=gpu:2 where").wait().ranks()) == 2


@pytest.mark.parametrize(
    "command",
    ["srun --yoke=maybe true", "sbatch --yoke=maybe --wrap true", "salloc --yoke=maybe true"],
)
def test_a_mistake_in_the_option_fails_at_submission(slurm, command):
    cluster = slurm()
    jobs = cluster.run("scontrol show job").out.count("JobId=")
    assert "on, off or verbose, not 'maybe'" in cluster.run(command, None).err
    assert cluster.run("scontrol show job").out.count("JobId=") <= jobs


@pytest.mark.parametrize("topology", ["/absent.xml", "/etc/passwd"])
def test_a_mistake_in_the_sites_line_is_logged_and_jobs_still_run(slurm, topology):
    line = f"required {BUILD}/lib/spank_yoke.so progams=x default=maybe programs=probe"
    line += f" topology={topology}"
    cluster = slurm(f"--nodes 1 --no-plugin --plugstack '{line}'")
    for program in ("probe", "--yoke where"):
        done = cluster.batch("--gres=gpu:2 -n2", f"env -u YOKE_TOPOLOGY srun {program}")
        assert len(done.ranks()) == 2 and "topology= in plugstack.conf is ignored" in done.err
    for mistake in (
        "progams=x",
        "default=maybe",
        *["topology=/absent.xml"] * (topology == "/absent.xml"),
    ):
        assert re.search(
            f"ignoring '{mistake}'.*valid are programs=.* topology=FILE", slurmd_log(cluster)
        )
    assert_healthy(cluster)


def test_only_yokes_own_trainer_is_taken_over_unless_the_site_lists_the_name(slurm):
    shutil.copy(ROOT / "tests/system/where", "trainer")
    command = "srun --gres=gpu:2 ./trainer"
    assert column(slurm().run(command).ranks(), "RANK") == [None]
    listing = slurm("--nodes 1 --plugin-args programs=trainer")
    assert column(listing.run(command).ranks(), "RANK") == ["0", "1"]


def test_a_pilot_is_limited_to_its_partitions_and_accounts_and_its_steps_are_logged(slurm):
    cluster = slurm("--nodes 1 --plugin-args 'programs=where partitions=main,x accounts=ML'")
    for options, acts in (
        ("-A ml", True),
        ("-A Ml -p main", True),
        ("-A ml -p urgent", False),
        ("-A ml -p main,urgent", False),
        ("-A other", False),
        ("", False),
    ):
        logged = len(slurmd_log(cluster))
        ranks = cluster.run(f"srun {options} --gres=gpu:2 where").ranks()
        assert column(ranks, "RANK") == (["0", "1"] if acts else [None]), options
        lines = re.findall(r"yoke: acting on job step \d+.0 of uid", slurmd_log(cluster)[logged:])
        assert len(lines) == acts
    assert len(cluster.batch("-A ml --gres=gpu:2 --cpus-per-gpu=1", "srun where").ranks()) == 2
    assert "only for --account=ml; use yrun" in cluster.run("srun --yoke where", 2).err
    done = cluster.batch("--yoke -A ml -p urgent -n2 --gres=gpu:2", "srun where")
    assert column(done.ranks(), "RANK") == [None] * 2 and "only for --partition=main" in done.err


@pytest.mark.parametrize("fault", ["fails", "hangs"])
def test_discovery_that_fails_or_hangs_leaves_the_job_step_unbound(slurm, fault):
    cluster = slurm("--nodes 3 --plugin-args programs=probe")
    os.mkfifo("silent")
    variable = "HWLOC_COMPONENTS=stop" if fault == "fails" else f"HWLOC_XMLFILE={Path.cwd()}/silent"
    steps = [
        cluster.start(f"env -u YOKE_TOPOLOGY {variable} {command}")
        for command in (
            "srun --yoke --gres=gpu:2 where",
            "yrun --gres=gpu:2 where",
            "yrun -n1 -c2 --gres=gpu:2 where",
        )
    ]
    for step in steps:
        first, second = step.wait(seconds=28).ranks()
        assert first["cpus"] == second["cpus"] and column([first, second], "YOKE_DEVICE") == [
            "0",
            "1",
        ]
        assert len(re.findall("warning: on n., hwloc .*; the ranks run unbound", step.err)) == 1


def test_job_steps_that_it_does_not_act_on_are_the_same_with_and_without_it(slurm):
    Path("look").write_text("#!/bin/sh\n{ env; grep _allowed /proc/$$/status; } >> $1\n")
    Path("look").chmod(0o755)
    # These variables are Slurm's own, and differ from one job or cluster to the next.
    varying = re.compile(
        r"SLURM_\w*(JOB_?ID|SLUID|PORT|_PID|CONF|_TIME|CLUSTER)=|(YOKE_TOPOLOGY|PWD|OLDPWD)="
    )
    conf = "--conf PrologFlags=contain --conf LaunchParameters=use_interactive_step"

    def seen(options):
        cluster = slurm(f"--nodes 1 {conf} {options}")
        cluster.run("srun -n1 --gres=gpu:2 ./look step")
        cluster.run("srun -n2 --gres=gpu:1 ./look tasks")
        cluster.batch("--gres=gpu:2", "./look batch; srun ./look inner")
        cluster.run(
            "script -qec 'salloc --gres=gpu:2' /dev/null",
            text="./look interactive; exit\n",
            SHELL="/bin/sh",
        )
        holder = cluster.start("exec salloc --gres=gpu:2 sleep 1000")
        pid = wait_until(
            lambda: re.search(r"(\d+) +\d+ +extern +0", cluster.run("scontrol listpids; true").out)
        )[1]
        look = f"tr '\\0' '\\n' < /proc/{pid}/environ; grep _allowed /proc/{pid}/status"
        cluster.run(f"{{ {look}; }} > extern")
        cluster.run("scancel --me")
        holder.child.kill()
        found = {}
        for name in ("step", "tasks", "batch", "inner", "interactive", "extern"):
            found[name] = sorted(
                line for line in Path(name).read_text().splitlines() if not varying.match(line)
            )
            Path(name).unlink()
        return found

    without = seen("--no-plugin")
    assert {"SLURM_STEP_ID=4294967290", "SLURM_STEP_ID=-6"} & set(without["interactive"])
    assert seen("") == without
