"""Data as people keep it."""

import csv
import io
import json
import os
import re
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import tensors
from harness import digest, trainer_pids, wait_until
from PIL import Image, ImageOps
from safetensors.numpy import save_file

SMALL = "--model mlp --image-size 8 --batch-per-gpu 4 --precision fp32"
COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200)}


def put(path, image, kind=None, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, kind, **options)


def fill(folder, count, colours=COLOURS, size=(24, 16)):
    noise = np.random.default_rng(0)
    for name, colour in colours.items():
        for i in range(count):
            pixels = np.array(colour) + noise.integers(-30, 30, (*size[::-1], 3))
            put(f"{folder}/{name}/{i}.jpg", Image.fromarray(pixels.astype(np.uint8)))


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

    # Weights that make the probability a known linear function of the pixels.
    fill("data", 1, {"a": (0, 0, 0), "b": (9, 9, 9)})
    shell.train("--model mlp --image-size 16 --data data --steps 1")
    description = tensors.card("run")
    mean, std = (np.array(description["preprocessing"][key]) for key in ("mean", "std"))
    y, x = np.mgrid[:16, :16] / 15
    probe = np.stack([x + 0.3, 2 * y - 0.6, x * y - 0.9]).ravel() / 256
    state = {name: np.zeros_like(tensor) for name, tensor in tensors.weights("run").items()}
    state["fc1.weight"][0], state["fc1.bias"][0], state["fc2.weight"][0, 0], state["fc3.weight"][0, 0] = (
        probe,
        4,
        1,
        0.5,
    )
    save_file(state, "probe.safetensors", {"yoke": json.dumps(description)})

    found = rows(shell.run("yrun --yoke-local -n2 trainer --init probe.safetensors --predict in --precision fp32"))
    assert len(found) == 19
    for row in found:
        image = ImageOps.exif_transpose(Image.open(row["file"]))
        if image.mode == "I;16":
            image = Image.fromarray((np.array(image) >> 8).astype(np.uint8))
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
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
    (blue / "gone.jpg").symlink_to("nowhere")
    header = b"IHDR" + struct.pack(">IIBBBBB", 40000, 40000, 8, 2, 0, 0, 0)
    (blue / "huge.png").write_bytes(
        b"\x89PNG\r\n\x1a\n\0\0\0\x0d" + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\1IDAT"
    )

    done = shell.train(f"{SMALL} --data data --epochs 2", 3)
    result = done.summary
    assert result["classes"] == ["007", "=red", "зелёный лес"]
    assert (result["samples_seen"], result["eval"]["correct"], result["eval"]["total"]) == (2 * 123, 8, 8)
    assert [Path(path).name for path in result["skipped_files"]] == ["cut.jpg", "empty.png", "gone.jpg", "huge.png"]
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
    assert shell.train(f"{SMALL} --data data --epochs 1 --val-fraction 0", out="all").summary["samples_seen"] == 40
    fill("split/train", 2)
    fill("split/test", 2, {"mauve": (1, 2, 3)})
    shell.train(f"{SMALL} --data split", 2, "bad", 2).says("'mauve'")


def test_cached_and_streamed_runs_are_the_same_on_any_ranks(shell):
    fill("data", 12, size=(90, 70))
    flags = "--model mlp --image-size 16 --data data --global-batch 10 --epochs 3 --precision fp32"
    flags += " --augment resized-crop,flip"
    digests = {digest(shell.train(f"{flags} --cache {size}", 2, size).summary) for size in ("0", "12k", "1G")}
    assert len(digests) == 1
    shell.train(flags, 3, "three")
    assert tensors.distance(tensors.weights("0"), tensors.weights("three")) < 1e-4


def test_the_folder_is_listed_once_for_the_job(shell):
    fill("data", 4)
    # Each rank but the first sees the same files in folders that it may enter and not list.
    shell.run("mkdir -p 0 1 && cp -r data 0 && cp -r data 1 && chmod 111 1/data/*")
    rank = f"cd $RANK; exec trainer {SMALL} --data data --epochs 1"
    done = shell.run(f"unshare -r setpriv --bounding-set=-all yrun --yoke-local -n2 sh -c '{rank}'; chmod 755 1/data/*")
    assert "done" in done.out and not done.messages


def test_arrays_are_held_once_on_a_node(shell):
    shell.start("exec yrun --yoke-local -n3 trainer --model mlp --out run --epochs 1000")
    wait_until(lambda: Path("run/metrics.jsonl").exists())
    maps = [Path(f"/proc/{pid}/maps").read_text() for pid in trainer_pids().values()]
    assert len(maps) == 3 and len({re.search(r"(\d+) +/memfd:yoke", text)[1] for text in maps}) == 1


@pytest.mark.parametrize(
    ("label_bytes", "files"), [(1, ["data_batch_1", "data_batch_2", "test_batch"]), (2, ["train", "test"])]
)
def test_cifar(shell, label_bytes, files):
    folder = Path("data", "cifar-10-batches-bin" if label_bytes == 1 else "cifar-100-binary")
    folder.mkdir(parents=True)
    planes = [
        b"".join(bytes([level]) * 1024 for level in colour) for colour in ((250, 0, 0), (250, 0, 100), (0, 50, 100))
    ]
    for name in files:
        records = (bytes([9] * (label_bytes - 1) + [i % 3]) + planes[i % 3] for i in range(30))
        (folder / f"{name}.bin").write_bytes(b"".join(records))
    (folder / ("batches.meta.txt" if label_bytes == 1 else "fine_label_names.txt")).write_text("a\r\nb\r\nc\r\n\r\n")
    result = shell.train("--model mlp --data data --epochs 3 --batch-per-gpu 5 --lr 0.002", 2).summary
    assert (result["classes"], result["eval"]["correct"], result["eval"]["total"]) == (["a", "b", "c"], 30, 30)
    assert tensors.card("run")["preprocessing"]["mean"] == pytest.approx(np.array([500, 50, 200]) / 3 / 255)
    os.truncate(folder / f"{files[0]}.bin", 5000)
    shell.train("--model mlp --data data", out="cut", status=2).says(files[0], "cut short")


def test_idx_is_the_same_plain_or_compressed(shell):
    tensors.write_idx("plain", 200, 0)
    tensors.write_idx("packed/raw", 200, 0, compress=True)
    first, second = (
        shell.train(f"--model mlp --steps 2 --data {name}", out=f"{name}.run").summary for name in ("plain", "packed")
    )
    assert digest(first) == digest(second) and 15 <= first["eval"]["total"] <= 25
    with Path("plain/train-images-idx3-ubyte").open("r+b") as file:
        file.write(struct.pack(">4I", 0x803, 2**31, 2**16, 2**16))
    shell.train("--data plain", status=2).says("more than the file holds")
