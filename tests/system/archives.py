"""Packs the tests' image folders as tar shards and archives."""

import io
import json
import tarfile
from pathlib import Path

from harness import digest

# With all three classes in its validation set, a run's score says that the labels are right.
QUICK = "--model mlp --image-size 8 --precision fp32 --global-batch 8 --epochs 2"


def images_of(folder):
    return sorted(Path(folder).glob("*/*.jpg"))


def write_tar(path, members, mode="w", **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode, **options) as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))


def as_cls(label):
    return ".cls", f"{label}\n"


def as_json(label):
    return ".json", json.dumps({"width": 24, "label": label})


def write_shards(folder, pattern, count, sidecar=as_cls, numbers=None, mode="w"):
    """Deals the images out to `count` shards, whose names come from `pattern`."""
    for shard in range(count):
        members = {}
        for image in images_of(folder)[shard::count]:
            name = image.parent.name
            ending, text = sidecar(numbers.index(name) if numbers else name)
            key = f"{name}_{image.stem}"
            members |= {f"{key}.jpg": image.read_bytes(), key + ending: text.encode()}
        write_tar(pattern.format(shard), members, mode)


def result(done):
    """Returns what two runs on the same samples, labels and order have in common."""
    return digest(done.summary), done.summary["eval"]["loss"], done.summary["eval"]["total"]
