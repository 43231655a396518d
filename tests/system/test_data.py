"""The trainer reads data in the forms in which people keep it."""

import csv
import io
import json
import os
import re
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import tensors
from harness import digest, trainer_pids, wait_until
from pictures import COLOURS, SMALL, fill, put, write_cifar
from PIL import Image, ImageOps
from safetensors.numpy import save_file


def rows(done):
    return list(csv.DictReader(io.StringIO(done.out)))


def test_every_format_gives_the_pixels_that_pillow_gives(shell):
    y, x = np.mgrid[:64, :96]
    picture = Image.fromarray(np.stack([x * 2.5, y * 3.5, 250 - x - y], 2).astype(np.uint8))
    alpha = picture.copy()
    alpha.putalpha(Image.fromarray((x * 2.6).astype(np.uint8)))
    put("in/plain.JPG", picture, "JPEG")
    put("in/progressive.jpeg", picture, progressive=True)
    put("in/grey.jpg", picture.convert("L"))
    put("in/cmyk.jpg", picture.convert("CMYK"))
    for turn in range(2, 9):
        exif = Image.Exif()
        exif[0x0112] = turn
        put(f"in/turned {turn}.jpg", picture, exif=exif)
    put("in/really a png.JPEG", picture, "PNG")
    put("in/palette.png", picture.convert("P"))
    put("in/alpha.png", alpha)
    put("in/deep.png", Image.fromarray((x * 600).astype(np.uint16)))
    put("in/nested/фото.bmp", picture)
    put("in/no ending", picture, "GIF")
    put("in/lossy.webp", picture)
    put("in/alpha.webp", alpha, lossless=True)

    # These weights make the logit a known linear function of the pixels.
    fill("data", 1, {"a": (0, 0, 0), "b": (9, 9, 9)})
    shell.train("--model mlp --image-size 16 --data data --steps 1")
    description = tensors.card("run")
    mean, std = (np.array(description["preprocessing"][key]) for key in ("mean", "std"))
    y, x = np.mgrid[:16, :16] / 15
    probe = np.stack([x + 0.3, 2 * y - 0.6, x * y - 0.9]).ravel() / 256
    state = {name: np.zeros_like(tensor) for name, tensor in tensors.weights("run").items()}
    (
        state["fc1.weight"][0],
        state["fc1.bias"][0],
        state["fc2.weight"][0, 0],
        state["fc3.weight"][0, 0],
    ) = (
        probe,
        4,
        1,
        0.5,
    )
    save_file(state, "probe.safetensors", {"yoke": json.dumps(description)})

    found = rows(
        shell.run(
            "yrun --yoke-local -n2 trainer --init probe.safetensors --predict in --precision fp32"
        )
    )
    assert len(found) == 19
    for row in found:
        image = ImageOps.exif_transpose(Image.open(row["file"]))
        if image.mode == "I;16":
            image = Image.fromarray((np.array(image) >> 8).astype(np.uint8))
        image = Image.alpha_composite(
            Image.new("RGBA", image.size, "white"), image.convert("RGBA")
        ).convert("RGB")
        pixels = np.array(ImageOps.fit(image, (16, 16), Image.Resampling.BILINEAR)) / 255
        expected = ((pixels - mean) / std).transpose(2, 0, 1).ravel() @ probe
        p = float(row["probability"])
        assert 2 * np.log(p / (1 - p)) - 4 == pytest.approx(expected, abs=0.03), row["file"]


def test_a_folder_with_clutter_links_and_damage(shell):
    names = {"=red": COLOURS["red"], "зелёный лес": COLOURS["green"], "007": COLOURS["blue"]}
    fill("data/Train", 40, names)
    fill("data/val", 4, {name: names[name] for name in ("007", "зелёный лес")})
    fill("elsewhere", 3, {"more": COLOURS["blue"]})
    blue = Path("data/Train/007")
    (blue / "linked").symlink_to(Path("elsewhere").resolve())
    (blue / "loop").symlink_to("..")
    fill("data/Train", 2, {".ipynb_checkpoints": (0, 0, 0), "007/.hidden": (0, 0, 0)})
    for clutter in ("Thumbs.db", "._1.jpg", "notes.txt", "../README"):
        (blue / clutter).write_text("BM is not a picture, nor is this")
    whole = (blue / "0.jpg").read_bytes()
    (blue / "cut.jpg").write_bytes(whole[:-60])
    (blue / "empty.png").touch()
    Path("data/Train/=red/gone.jpg").symlink_to("nowhere")
    header = b"IHDR" + struct.pack(">IIBBBBB", 40000, 40000, 8, 2, 0, 0, 0)
    (blue / "huge.png").write_bytes(
        b"\x89PNG\r\n\x1a\n\0\0\0\x0d"
        + header
        + struct.pack(">I", zlib.crc32(header))
        + b"\0\0\0\1IDAT"
    )

    done = shell.train(f"{SMALL} --data data --epochs 2", 3)
    result = done.summary
    assert result["classes"] == ["007", "=red", "зелёный лес"]
    assert (result["samples_seen"], result["eval"]["correct"], result["eval"]["total"]) == (
        2 * 123,
        8,
        8,
    )
    assert [Path(path).name for path in result["skipped_files"]] == [
        "cut.jpg",
        "empty.png",
        "huge.png",
        "gone.jpg",
    ]
    assert len(done.messages) == 4 and "40000x40000" in done.err and digest(result)

    predicted = rows(shell.train("--predict data/Train/=red/1.jpg"))
    assert [(row["class"], row["label"]) for row in predicted] == [("'=red", "1")]
    assert "(8 of 8)" in shell.train("--evaluate --data data/val").out


@pytest.mark.parametrize("kind", ["png", "bmp", "gif", "webp"])
def test_too_many_bad_files_stop_the_run(shell, kind):
    fill("data", 10)
    for i in range(5):
        path = Path(f"data/red/cut{i}.{kind}")
        put(path, Image.open("data/red/0.jpg"))
        path.write_bytes(path.read_bytes()[:-100])
    assert "more than 5%" in shell.train(f"{SMALL} --data data", 2, status=2).messages[-1]


def test_class_folders_alone_are_split_by_class(shell):
    fill("data", 20, {"bus": COLOURS["red"]})
    fill("data", 10, {"train": COLOURS["blue"], os.fsdecode(b"caf\xe9"): COLOURS["green"]})
    result = shell.train(f"{SMALL} --data data --epochs 1 --val-fraction 0.2", 2).summary
    assert result["classes"] == ["bus", "caf%E9", "train"]
    assert (result["samples_seen"], result["eval"]["total"]) == (32, 8)
    assert " of 8)" in shell.train("--evaluate").out
    assert (
        shell.train(f"{SMALL} --data data --epochs 1 --val-fraction 0", out="all").summary[
            "samples_seen"
        ]
        == 40
    )
    fill("split/train", 2)
    fill("split/test", 2, {"mauve": (1, 2, 3)})
    shell.train(f"{SMALL} --data split", 2, "bad", 2).says("'mauve'")


def test_a_score_of_samples_that_were_trained_on_says_so(shell):
    fill("data", 10)
    fill("other", 11)
    shutil.copytree("data", "staged")
    shell.train(f"{SMALL} --data data --steps 1 --val-fraction 0.2")
    shell.train(f"{SMALL} --data data --steps 1 --val-fraction 0", out="all")
    for out, flags, scored, advice in [
        ("run", "", 6, None),
        ("run", "--val-fraction 0.1", 3, None),
        ("run", "--val-fraction 0.5", 15, "With --val-fraction 0.2"),
        ("run", "--data staged", 30, "With --val-fraction 0.2"),
        ("run", "--data staged --val-fraction 0.2", 6, None),
        ("run", "--data other", 33, None),
        ("all", "", 30, "held out none"),
    ]:
        done = shell.train(f"--evaluate {flags}", 2, out)
        assert f" of {scored})" in done.out
        assert ("trained on" in done.err) == bool(advice) and (advice or "") in done.err


def test_the_splits_the_classes_and_what_is_left_out_are_shown(shell):
    fill("data/seg_train/seg_train", 4)
    fill("data/seg_test/seg_test", 2)
    fill("data/seg_pred", 2, {"seg_pred": (0, 0, 0)})
    done = shell.train(f"{SMALL} --data data --steps 1", 2)
    assert "12 to train, 6 to validate" in done.out and "classes blue, green, red\n" in done.out
    assert "seg_train/seg_train/ to train, and seg_test/seg_test/ to validate" in done.out
    assert done.err.count("not used") == 1 and "data/seg_pred/" in done.err
    assert re.search(r" of 6\), .*data/seg_test/seg_test/", shell.train("--evaluate").out)


def test_a_run_keeps_the_reading_of_its_data_that_it_began_with(shell):
    fill("data/train", 10)
    flags = f"{SMALL} --data data --epochs 2"
    whole = shell.train(flags, out="whole").summary
    shell.train(f"{flags} --steps 3")
    fill("data/dev", 2)
    done = shell.train(f"{flags} --steps 99")
    assert "keeps the splits and classes that it began with" in done.err and "data/dev/" in done.err
    assert (digest(done.summary), done.summary["eval"]) == (digest(whole), whole["eval"])
    assert " of 3)" in shell.train("--evaluate").out


def test_only_its_own_files_and_folder_stand_for_an_array_data_set(shell):
    write_cifar("data/cifar-10-batches-bin")
    Path("data/notes.txt").write_text("hello")
    Path("data/plots").mkdir()
    flags = "--model mlp --steps 1 --data"
    for file in ("notes.txt", "cifar-10-batches-bin/batches.meta.txt"):
        shell.train(f"{flags} data/{file}", status=2).says("is not an IDX file or a CIFAR batch")
    assert "no part of the CIFAR-10 data: data/plots/" in shell.train(f"{flags} data").err

    fill("data", 2)
    batch = "data/cifar-10-batches-bin/data_batch_1.bin"
    shell.train(f"{flags} data", 2, "both", 2).says("both CIFAR-10 data and images", batch)
    assert shell.train(f"{flags} {batch}", 2, "both").summary["classes"] == ["even", "odd"]
    assert "resume from step 1" in shell.train("--steps 2").out


def test_cached_and_streamed_runs_are_the_same_on_any_ranks(shell):
    fill("data", 12, size=(90, 70))
    flags = "--model mlp --image-size 16 --data data --global-batch 10 --epochs 3 --precision fp32"
    flags += " --augment resized-crop,flip"
    digests = {
        digest(shell.train(f"{flags} --cache {size}", 2, size).summary)
        for size in ("0", "12k", "1G")
    }
    assert len(digests) == 1
    shell.train(flags, 3, "three")
    start = tensors.initial_weights(shell, "--model mlp --image-size 16 --data data")
    tensors.assert_same_training("0", "three", start=start, within=1e-3)


def test_the_folder_is_listed_once_for_the_job(shell):
    fill("data", 4)
    # Each rank but the first sees the same files in folders that it may enter and not list.
    shell.run("mkdir -p 0 1 && cp -r data 0 && cp -r data 1 && chmod 111 1/data/*")
    rank = f"cd $RANK; exec trainer {SMALL} --data data --epochs 1"
    job = f"unshare -r setpriv --bounding-set=-all yrun --yoke-local -n2 sh -c '{rank}'"
    done = shell.run(f"{job}; status=$?; chmod 755 1/data/*; exit $status")
    assert "done" in done.out and not done.messages


def test_arrays_are_held_once_on_a_node(shell):
    shell.start("exec yrun --yoke-local -n3 trainer --model mlp --out run --epochs 1000")
    wait_until(lambda: Path("run/metrics.jsonl").exists())
    maps = [Path(f"/proc/{pid}/maps").read_text() for pid in trainer_pids().values()]
    assert len(maps) == 3 and len({re.search(r"(\d+) +/memfd:yoke", text)[1] for text in maps}) == 1


@pytest.mark.parametrize(
    ("label_bytes", "files"),
    [(1, ["data_batch_1", "data_batch_2", "test_batch"]), (2, ["train", "test"])],
)
def test_cifar(shell, label_bytes, files):
    folder = Path("data", "cifar-10-batches-bin" if label_bytes == 1 else "cifar-100-binary")
    folder.mkdir(parents=True)
    planes = [
        b"".join(bytes([level]) * 1024 for level in colour)
        for colour in ((250, 0, 0), (250, 0, 100), (0, 50, 100))
    ]
    for name in files:
        records = (bytes([9] * (label_bytes - 1) + [i % 3]) + planes[i % 3] for i in range(30))
        (folder / f"{name}.bin").write_bytes(b"".join(records))
    (folder / ("batches.meta.txt" if label_bytes == 1 else "fine_label_names.txt")).write_text(
        "a\r\nb\r\nc\r\n\r\n"
    )
    result = shell.train(
        "--model mlp --data data --epochs 3 --batch-per-gpu 5 --lr 0.002", 2
    ).summary
    assert (result["classes"], result["eval"]["correct"], result["eval"]["total"]) == (
        ["a", "b", "c"],
        30,
        30,
    )
    assert tensors.card("run")["preprocessing"]["mean"] == pytest.approx(
        np.array([500, 50, 200]) / 3 / 255
    )
    os.truncate(folder / f"{files[0]}.bin", 5000)
    shell.train("--model mlp --data data", out="cut", status=2).says(files[0], "cut short")


def test_idx_is_the_same_plain_or_compressed(shell):
    tensors.write_idx("plain", 200, 0)
    tensors.write_idx("packed/raw", 200, 0, compress=True)
    first, second = (
        shell.train(f"--model mlp --steps 2 --data {name}", out=f"{name}.run").summary
        for name in ("plain", "packed")
    )
    assert digest(first) == digest(second) and 15 <= first["eval"]["total"] <= 25
    with Path("plain/train-images-idx3-ubyte").open("r+b") as file:
        file.write(struct.pack(">4I", 0x803, 2**31, 2**16, 2**16))
    shell.train("--data plain", status=2).says("more than the file holds")
