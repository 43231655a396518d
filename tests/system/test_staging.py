"""--stage copies the data to each node, and changes nothing else."""

import fcntl
import os
import signal
from pathlib import Path

import pytest
from archives import QUICK, images_of, result, write_shards, write_tar
from harness import summary, wait_until
from pictures import fill


def copy_of(path, stage="local"):
    return Path(stage, f"yoke-stage-{os.geteuid()}", *Path(path).resolve().parts[1:])


def files_in(folder):
    return {path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"}


def test_each_node_reads_its_own_copy_and_a_resume_needs_none(shell, slurm):
    fill("data", 12)
    flags = f"{QUICK} --kernels library --data data"
    expected = result(shell.train(flags, 4, "plain"))
    staged = f"sh -c 'exec trainer {flags} --out run --steps 3 --stage $SLURMD_NODENAME'"
    done = slurm().run(f"yrun -N2 --gres=gpu:2 {staged}")
    assert done.out.count("stage  [================] 100% of 0.0 MB") == 1
    for node in ("n1", "n2"):
        assert files_in(node) == {copy_of(image, node) for image in images_of("data")}
    assert result(shell.train(flags, 4)) == expected

    # Only the copy is read, and only a file that has changed is copied again.
    kept, changed = images_of("data")[:2]
    inode, was = copy_of(kept, "n1").stat().st_ino, kept.stat()
    kept.write_bytes(bytes(was.st_size))
    os.utime(kept, ns=(was.st_atime_ns, was.st_mtime_ns))
    changed.write_bytes(b"")
    done = shell.train(f"{flags} --stage n1", out="again")
    assert done.summary["skipped_files"] == [str(changed)]
    assert copy_of(kept, "n1").stat().st_ino == inode
    assert "is up to date" in shell.train(f"{flags} --stage n1", out="third").out
    for out in ("inside", "inside-again"):
        assert shell.train(f"{flags} --stage data/red", out=out).summary["epoch_size"] == 33


@pytest.mark.parametrize("kind", ["gz", "xz"])
def test_compressed_shards_are_unpacked(shell, kind):
    fill("data", 8)
    write_shards("data", f"shards/{{}}.tar.{kind}", 3, mode=f"w:{kind}")
    expected = result(shell.train(f"{QUICK} --data data", 2, "plain"))
    assert result(shell.train(f"{QUICK} --data shards --stage local", 2)) == expected
    assert len(files_in("local")) == 3
    shell.train("--evaluate", status=2).says("--stage")
    assert "accuracy" in shell.train("--evaluate --stage local").out


def test_no_name_writes_outside_the_stage_and_no_archive_unpacks_without_limit(shell):
    fill("data", 4)
    members = {str(image): image.read_bytes() for image in images_of("data")}
    picture = members["data/red/0.jpg"]
    names = ("../../escape.jpg", f"{Path.cwd()}/absolute.jpg", "data/red/../../../../out.jpg")
    write_tar("in/evil.tgz", members | dict.fromkeys(names, picture), "w:gz")
    before = files_in(".")
    shell.start(f"trainer {QUICK} --data in/evil.tgz --stage a/b/c --out run").child.wait()
    assert files_in(".") - before - files_in("run") == {copy_of("in/evil.tgz", "a/b/c")}
    assert not list(Path.cwd().parent.glob("*.jpg"))

    write_tar("bomb.tgz", members | {"data/red/zeros.jpg": bytes(80 << 20)}, "w:gz")
    done = shell.train(f"{QUICK} --data bomb.tgz --stage local", 2, "bomb", 2)
    done.says("bomb.tgz unpacks to over 64 MiB")
    assert not files_in("local")


def test_the_room_is_checked_first_and_running_out_of_it_leaves_nothing(shell):
    def on_small_disk(data, status):
        mount = "mkdir -p small && mount -t tmpfs -o size=1m none small"
        command = (
            f"trainer {QUICK} --data {data} --stage small; code=$?; find small -type f -size +0"
        )
        done = shell.run(f"unshare -rm sh -c '{mount} && {command}; exit $code'", status)
        assert "small/" not in done.out
        return done

    fill("data", 4)
    Path("data/red/large.jpg").write_bytes(bytes(3 << 20))
    on_small_disk("data", 2).says("--stage needs 4 MiB more in", "small")
    shell.run("tar czf data.tgz data")
    on_small_disk("data.tgz", 1).says("--stage cannot write", "No space left")


def test_a_job_that_is_killed_half_way_is_finished_by_the_next(shell):
    fill("data", 8)
    write_shards("data", "shards/{}.tar", 3)
    flags = f"{QUICK} --data shards --stage local"
    expected = result(shell.train(f"{QUICK} --data shards", out="plain"))
    os.truncate("shards/1.tar", 1 << 30)  # Zeros may follow a tar file's end.
    first = shell.start(f"exec trainer {flags} --out run")
    partial = Path(f"{copy_of('shards/1.tar')}.partial")
    wait_until(lambda: partial.exists() and partial.stat().st_size > 0)
    first.child.kill()
    first.wait(-signal.SIGKILL)
    assert partial.exists() and not copy_of("shards/1.tar").exists()
    os.truncate("shards/1.tar", 1 << 20)

    # The next one waits for any job that is still copying.
    with Path("local", f"yoke-stage-{os.geteuid()}", ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        second = shell.start(f"exec trainer {flags} --out run")
        descriptors = Path(f"/proc/{second.child.pid}/fd")
        wait_until(
            lambda: f"yoke-stage-{os.geteuid()}/.lock"
            in shell.run(f"ls -l {descriptors}; true").out
        )
        assert partial.exists()
    second.wait()
    second.summary = summary()
    assert result(second) == expected and len(files_in("local")) == 3
