"""Files that are damaged, and storage that fails, never give a wrong result or lose a run."""

import errno
import os
import shutil
from pathlib import Path

import tensors
from harness import digest, failing, metrics, summary
from pictures import COLOURS, SMALL, fill, write_cifar


def damage(paths):
    """Empties the files, and returns what they held."""
    contents = {Path(path): Path(path).read_bytes() for path in paths}
    for path in contents:
        path.write_bytes(b"")
    return contents


def test_a_score_never_hides_the_files_that_it_lacks(shell):
    fill("data/train", 100)
    fill("data/val", 4)
    damage(["data/val/red/0.jpg"])
    done = shell.train(f"{SMALL} --data data --steps 3", 2)
    assert done.out.count(" of 11) with 1 bad file skipped") == 2
    assert " of 11) with 1 bad file skipped" in shell.train("--evaluate").out

    damage(["data/val/red/1.jpg", "data/val/red/2.jpg"])
    for flags, out in (("--evaluate", "run"), (f"{SMALL} --data data --steps 3", "other")):
        done = shell.train(flags, 2, out, status=2)
        assert "3 of 4 validation files of the class 'red'" in done.messages[-1]
        assert "accuracy" not in done.out
    done = shell.train("--predict data", status=2)
    assert "3 of 4 image files in data/val/red/" in done.messages[-1]


def test_a_run_resumes_once_its_bad_files_are_removed_or_repaired(shell):
    fill("data", 40)
    Path("data/red/0.jpg").rename(os.fsdecode(b"data/red/caf\xe9.jpg"))
    flags = "--model mlp --image-size 8 --precision fp32 --global-batch 8 --val-fraction 0.25"
    flags += " --data data"
    first = shell.train(f"{flags} --epochs 3 --steps 12", 2).summary
    assert (first["samples_seen"], first["eval"]["total"]) == (90, 30)
    shutil.copytree("run", "repaired")
    contents = damage(sorted(Path("data/red").iterdir())[-20:])

    # The run meets only a few of them in its one further step, and still names all.
    done = shell.train(f"{flags} --steps 13", 2, status=2)
    assert "20 of 120 image files" in done.messages[-1]
    assert len(done.summary["skipped_files"]) == 20
    assert "0 repaired, 0 removed, 20 still bad" in shell.train("--steps 13", status=2).out
    # A checkpoint from before the failure knows none of them.
    shutil.copy("run/summary.json", "repaired")

    for path in contents:
        path.unlink()
    Path("data/blue/0.jpg").rename("good.jpg")
    shell.train(f"{flags} --steps 99", status=2).says("other data")
    assert "may include some that it was trained on" in shell.train("--evaluate").err
    Path("good.jpg").rename("data/blue/0.jpg")

    Path("data").rename("staged")
    done = shell.train(f"{flags} --steps 99".replace("--data data", "--data staged"), 2)
    assert "of 20 bad files: 0 repaired, 20 removed, 0 still bad" in done.out and not done.messages
    result = done.summary
    seen = {line["step"]: line["samples_seen"] for line in metrics()}
    assert seen[36] - seen[24] + result["eval"]["total"] == 100
    assert len(result["skipped_files"]) == 20
    # The loss tells the validation set from any other of its size.
    score = f"of {result['eval']['total']}) with {30 - result['eval']['total']} bad files skipped"
    assert f"{score}, loss {result['eval']['loss']:.4f}" in shell.train("--evaluate", 2).out

    Path("staged").rename("data")
    for path in list(contents)[:5]:
        path.write_bytes(contents[path])
    done = shell.train("--steps 99", 2, "repaired")
    assert "5 repaired, 15 removed, 0 still bad" in done.out
    assert len(done.summary["skipped_files"]) == 15


def test_a_run_resumes_without_a_whole_folder_of_bad_files(shell):
    fill("data/train", 8)
    fill("data/val", 4)
    shell.train(f"{SMALL} --data data --epochs 1")
    damage(Path("data").glob("*/red/*"))
    shell.train("--epochs 2", status=2)
    shell.run("rm -r data/*/red")
    result = shell.train("--epochs 2").summary
    assert (result["classes"], result["eval"]["total"]) == (sorted(COLOURS), 8)

    damage(Path("data").glob("*/blue/*"))
    shell.train("--epochs 3", status=2)
    shell.run("rm -r data/*/blue")
    shell.train("--epochs 3", status=2).says("fewer than two classes")


def test_storage_that_fails_is_retried_and_then_ends_the_job_with_status_1(shell):
    fill("data/train", 8)
    fill("data/val", 2)
    Path("data/train/red/0.jpg").rename("data/train/red/unnamed")
    write_cifar("cifar")
    tensors.write_idx("idx", 200, 0, compress=True)
    images = f"{SMALL} --data data --epochs 2"
    whole = shell.train(images, out="whole").summary
    scoring = "--init whole/model.safetensors"
    # Each has its flags, the files that fail, and how.
    cases = {
        "training": (images, "data/train/green/3.jpg", {}),
        "validation": (images, "data/val/*", {"error": errno.ESTALE}),
        "listing": (images, "data/train/red", {"call": "readdir"}),
        "sniffing": (images, "data/train/red/unnamed", {}),
        "cifar": ("--model mlp --steps 1 --data cifar", "cifar/*.bin", {"after": 3}),
        "names": ("--model mlp --steps 1 --data cifar", "cifar/*.txt", {}),
        "idx": ("--model mlp --steps 1 --data idx", "idx/*", {}),
        "evaluate": (f"{scoring} --evaluate", "data/val/red/1.jpg", {}),
        "predict": (f"{scoring} --predict data/val", "data/val/red/1.jpg", {}),
    }

    def start_all(prefix, names, **more):
        """They run side by side, since they mostly wait."""
        started = {}
        for name in names:
            flags, path, how = cases[name]
            out = "" if scoring in flags else f"--out {prefix}{name}"
            variables = failing(path, log=f"{prefix}{name}.log", **how, **more)
            started[name] = shell.start(f"trainer {flags} {out}", **variables)
        return started

    lasting = start_all("lasting-", cases)
    two = shell.start(
        f"yrun --yoke-local -n2 trainer {images} --out two", **failing("data/*/3.jpg")
    )
    for name, process in start_all(
        "brief-", ["training", "listing", "cifar", "idx"], times=2
    ).items():
        assert not process.wait().messages
        assert len(Path(f"brief-{name}.log").read_text().splitlines()) == 2
    for name in ("training", "listing"):
        assert digest(summary(f"brief-{name}")) == digest(whole)
    for name, process in lasting.items():
        reason = os.strerror(cases[name][2].get("error", errno.EIO))
        process.wait(1).says("cannot read", reason)
        assert "accuracy" not in process.out and "file,class" not in process.out
    assert "Input/output error" in two.wait(1).err and "skipping" not in two.err

    # The weights were saved with no sample left out.
    assert "resume from step 6" in shell.train(images, out="lasting-validation").out
    assert "resume from step" in shell.train(images, out="lasting-training").out
    for name in ("training", "validation"):
        assert digest(summary(f"lasting-{name}")) == digest(whole)


def test_an_error_that_cannot_pass_makes_a_bad_file(shell):
    fill("data", 8)
    variables = failing("data/red/1.jpg", error=errno.EACCES, log="log")
    shell.train(f"{SMALL} --data data --epochs 1", **variables).says("skipping", "denied")
    assert len(Path("log").read_text().splitlines()) == 1
