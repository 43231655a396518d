"""This suite measures the data loader on tar shards."""

import json
import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from PIL import Image

from .parts import time_loader, write_photos
from .results import Comparison, in_turn
from .runs import BUILD, Bench, environment, on_cores, output_of, yrun

SAMPLES_IN_A_SHARD = 320


def pack(images: list[Path], shard: Path) -> None:
    """Writes a shard, with the number in each image's folder's name as its label."""
    shard.parent.mkdir(exist_ok=True)
    label = shard.with_suffix(".cls")
    with tarfile.open(shard, "w", format=tarfile.GNU_FORMAT, dereference=True) as tar:
        for i, image in enumerate(images):
            label.write_text(image.parent.name.removeprefix("class"))
            key = f"n01440764_{shard.stem}{i:05}"
            tar.add(image, f"{key}.jpg")
            tar.add(label, f"{key}.cls")
    label.unlink()


def write_photos_and_shards(top: Path, count: int) -> None:
    write_photos(top / "links", count)
    shutil.copytree(top / "links", top / "files")  # Linked files would stay in the CPU's cache.
    images = sorted(top.glob("files/*/*"))
    shards = count // SAMPLES_IN_A_SHARD
    for i in range(shards):
        pack(images[i::shards], top / f"shards/{i}.tar")


def start_up(bench: Bench, top: Path, cold: bool) -> list[float]:
    if cold:
        shutil.rmtree(top / "cache", ignore_errors=True)
    program = [str(BUILD / "benchmarks/loader_time"), str(top / "shards"), "--start-up"]
    variables = environment(False) | {"YOKE_CACHE": str(top / "cache")}
    found = json.loads(output_of([*on_cores(bench.cores), *yrun(2), *program], variables))
    return [found["start_up_seconds"][0], found["start_up_megabytes"][0]]


def shards(bench: Bench) -> Iterator[Comparison]:
    """the data loader on tar shards: against files, on ten times the data, and its start-up"""

    def first_epoch(folder: Path) -> list[float]:
        return time_loader(bench, folder)["images_per_second"][:1]

    with tempfile.TemporaryDirectory() as name:
        small, large = Path(name, "small"), Path(name, "large")
        write_photos_and_shards(small, 640)
        write_photos_and_shards(large, 6400)
        os.sync()
        folders = {
            "shards": small / "shards",
            "files": small / "files",
            "ten times the shards": large / "shards",
        }
        sides = {side: partial(first_epoch, folder) for side, folder in folders.items()}
        (samples,) = in_turn(bench.rounds, sides)
        yield Comparison("500x375 JPEG, first epoch", "images/s", samples, {"files": 1})

    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        images = [top / f"class{i}/0.jpg" for i in range(1000)]
        for image in images:
            image.parent.mkdir()
            Image.new("RGB", (8, 8)).save(image)
        pack(images * 10, top / "shards/0.tar")
        for i in range(1, 130):
            os.link(top / "shards/0.tar", top / f"shards/{i}.tar")
        starts = {"no index": partial(start_up, bench, top, True)}
        starts["kept index"] = partial(start_up, bench, top, False)
        figures = in_turn(bench.rounds, starts)
    for unit, most, found in zip(("s", "MB a rank"), (2, 200), figures, strict=True):
        sides_found = {"kept index": found["kept index"], "no index": found["no index"]}
        sides_found["the most allowed"] = [most]
        title = "start-up on 1.3 million samples"
        yield Comparison(title, unit, sides_found, {"the most allowed": 1}, more_is_better=False)
