"""Shards and archives give the very runs that the files in them give."""

import csv
import errno
import io
import os
import re
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
from archives import QUICK, as_json, images_of, result, write_shards, write_tar
from harness import ROOT, failing
from pictures import COLOURS, fill
from PIL import Image


@pytest.fixture(autouse=True)
def own_cache(shell):
    shell.environment["YOKE_CACHE"] = "cache"


def train(shell, data, out, ranks=1, status=0, **variables):
    return shell.train(f"{QUICK} --kernels library --data {data}", ranks, out, status, **variables)


def test_any_number_of_shards_gives_the_run_of_the_files(shell):
    fill("data/train", 12)
    fill("data/val", 3)
    files = train(shell, "data", "files", 2)
    write_shards("data/train", "one/pets-train-{}.tar", 1)
    write_shards("data/val", "one/pets-val-{}.tar", 1, as_json)
    write_shards("data/train", "many/train/{:03}.tar", 7, as_json, sorted(COLOURS))
    write_shards("data/val", "many/val/{:03}.tar", 2, as_json, sorted(COLOURS))
    write_shards("data/val", "many/test/{:03}.tar", 1, as_json, sorted(COLOURS))
    assert result(train(shell, "one", "a", 2)) == result(files)
    done = train(shell, "many", "b", 2)
    assert result(done) == result(files) and done.summary["classes"] == ["0", "1", "2"]
    assert "(9 tar shards)" in done.out and "validation set: test/000.tar" in done.err

    # A run may move from its files to their shards and back, if the names are the same.
    train(shell, "one --steps 3", "moved", 2)
    write_shards("data/train", "again/{:02}.tar", 11)
    done = train(shell, "'again/{00..10}.tar' --val-data one/pets-val-0.tar", "moved", 2)
    assert done.summary["resumed_from_step"] == 3 and result(done) == result(files)
    assert " of 9)" in shell.train("--evaluate", out="moved").out

    train(shell, "'again/{00..11}.tar'", "c", status=2).says("again/11.tar, and there is no such")
    assert "put quotes around" in train(shell, "again/{00..10}.tar", "c", status=2).err


def test_the_manuals_way_to_write_shards(shell):
    fill("data", 5)
    Path("shards").mkdir()
    script = re.search(r"```python\n(.*?)```", (ROOT / "docs/data.md").read_text(), re.S)[1]
    names = {"io": io, "tarfile": tarfile}
    exec(script, names)
    names["write_shards"]([(Image.open(p), p.parent.name) for p in images_of("data")], "shards", 4)
    done = train(shell, "shards", "run")
    assert "(4 tar shards): 12 to train" in done.out and done.summary["classes"] == sorted(COLOURS)


def test_an_archive_of_class_folders_gives_the_run_of_the_folders(shell):
    fill("photos/train", 6)
    fill("photos/val", 2)
    Path("photos/train/red/0.jpg").rename("photos/train/red/été " + "x" * 120 + ".jpg")
    os.link("photos/train/red/1.jpg", "photos/train/red/hard.jpg")
    Path("photos/train/red/soft.jpg").symlink_to("2.jpg")
    Path("photos/train/red/._1.jpg").write_text("from a Mac")
    expected = result(train(shell, "photos", "files"))
    shell.run("tar cf gnu.tar ./photos && tar cf pax --format=pax -C photos .")
    for name, method in (("stored.zip", zipfile.ZIP_STORED), ("packed.zip", zipfile.ZIP_DEFLATED)):
        with zipfile.ZipFile(name, "w", method) as archive:
            for file in Path("photos").rglob("*"):
                archive.write(file, f"home/me/{file}")
            archive.writestr("__MACOSX/photos/train/red/1.jpg", "from a Mac")
    for name in ("gnu.tar", "pax", "stored.zip", "packed.zip"):
        assert result(train(shell, name, f"run-{name}")) == expected, name

    rows = list(csv.DictReader(io.StringIO(shell.train("--predict gnu.tar", 2, "files").out)))
    assert len(rows) == 26 and rows[0]["file"] == "gnu.tar/photos/train/blue/0.jpg"
    # The archive that a folder came from does not count as its data.
    shutil.copy("gnu.tar", "photos")
    assert "(image files)" in train(shell, "photos --steps 1", "beside").out


def test_the_index_is_kept_until_a_shard_changes_and_each_rank_opens_a_shard_once(shell):
    def opens(out):
        logged = failing("shards/0.tar", "open", log=f"{out}.log")
        train(shell, "shards --cache 0", out, 2, **logged)
        return len(Path(f"{out}.log").read_text().splitlines())

    fill("data", 20)
    write_shards("data", "shards/{}.tar", 2)
    assert opens("cold") > 2
    assert opens("warm") == 2
    write_shards("data", "shards/{}.tar", 2, lambda label: (".cls", label[::-1] + "\n"))
    assert train(shell, "shards", "new").summary["classes"] == ["der", "eulb", "neerg"]
    (index,) = Path("cache/indexes").iterdir()
    index.write_bytes(index.read_bytes()[:-9])
    assert result(train(shell, "shards", "anew")) == result(train(shell, "shards", "new"))

    done = train(shell, "shards", "uncached", YOKE_CACHE="data/red/0.jpg")
    assert "the index of shards is not kept" in done.err


def test_a_damaged_shard_is_named_and_counts_towards_the_limit(shell):
    fill("data", 40)
    write_shards("data", "shards/{}.tar", 4)
    whole = Path("shards/2.tar").read_bytes()
    with tarfile.open("shards/2.tar") as tar:
        members = tar.getmembers()
    last, middle = members[-2], members[20]
    for out, content in {
        "between": whole[: last.offset],
        "within": whole[: last.offset_data + 9],
        "header": whole[: middle.offset] + b"x" * 512 + whole[middle.offset + 512 :],
    }.items():
        Path("shards/2.tar").write_bytes(content)
        done = train(shell, "shards --val-fraction 0", out, 2)
        done.says("skipping part of shards/2.tar: it is damaged", "only 29 samples")
        assert (done.summary["epoch_size"], done.summary["skipped_files"]) == (
            119,
            ["shards/2.tar"],
        )
    for content in (whole[: middle.offset], b"", b"<html>Not found</html>"):
        Path("shards/2.tar").write_bytes(content)
        train(shell, "shards", "run", 2, 2).says("too many samples", "shards/2.tar: it is damaged")

    start = middle.offset_data
    Path("shards/2.tar").write_bytes(whole[:start] + b"rubbish" + whole[start + 7 :])
    done = train(shell, "shards --steps 99", "run", 2)
    assert done.summary["skipped_files"] == [f"shards/2.tar/{middle.name}"]
    Path("shards/2.tar").write_bytes(whole)
    assert "1 repaired" in train(shell, "shards --epochs 3", "run", 2).out


def test_failing_storage_is_not_taken_for_damage(shell):
    fill("data", 10)
    write_shards("data", "shards/{}.tar", 2)
    expected = result(train(shell, "shards", "sound"))
    for cache in ("cache", "empty"):
        stale = failing("shards/1.tar", error=errno.ESTALE, after=2, times=3)
        done = train(shell, "shards", f"{cache}.run", **stale, YOKE_CACHE=cache)
        assert not done.messages and result(done) == expected
    done = train(shell, "shards", "run", 1, 1, **failing("shards/1.tar"), YOKE_CACHE="new")
    done.says("shards/1.tar", "Input/output error")


def test_what_cannot_be_read_in_place_is_refused_with_a_cure(shell):
    def refused(data, *phrases):
        train(shell, data, "run", status=2).says(*phrases)

    fill("data", 4)
    image = images_of("data")[0].read_bytes()
    shell.run("tar czf data.tgz data && tar cf data.tar data && truncate -s 9000 data.tar")
    refused("data.tgz", "data.tgz is compressed", "--stage")
    refused("data.tar", "data.tar is damaged")
    with zipfile.ZipFile("lzma.zip", "w", zipfile.ZIP_LZMA) as archive:
        archive.writestr("red/0.jpg", image)
    refused("lzma.zip", "lzma", "Unzip it")
    write_tar("two.tar", {"0.jpg": image, "0.png": image, "0.cls": b"1"})
    refused("two.tar", "both 0.jpg and 0.png")
    write_tar("keys.tar", {"0.jpg": image, "0.json": b'{"label": 1, "class": 2}'})
    refused("keys.tar", "could be its 'label' or its 'class'")
    for name in ("a", "b"):
        write_tar(f"bare/{name}.tar", {"0.jpg": image, "0.txt": b"a caption"})
    refused("bare", "label in a .cls or .json file: 0.jpg")
    write_tar("lone.tar", {"0.jpg": image, "0.cls": b"0", "1.cls": b"1", "2.cls": b"1"})
    refused("lone.tar", "lack their image", "1.cls, 2.cls")

    write_tar("cifar.tar", {"cifar-10-batches-py/data_batch_1": b"\x80\x02}"})
    refused("cifar.tar", "Python version of CIFAR", "cifar-10-binary.tar.gz")
    Path("hub/data").mkdir(parents=True)
    Path("hub/data/train-00000").write_bytes(b"PAR1....")
    refused("hub", "hub/data/train-00000 is a Parquet file", "load_dataset")
    Path("images.h5").write_bytes(b"\x89HDF\r\n")
    refused("images.h5", "HDF5", "h5py")


def test_a_member_that_unpacks_past_its_stated_size_is_a_bad_file(shell):
    fill("data", 10)
    with zipfile.ZipFile("data.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for image in images_of("data"):
            archive.write(image)
        archive.writestr("data/red/bomb.jpg", bytes(1 << 24))
    packed = Path("data.zip").read_bytes()
    Path("data.zip").write_bytes(packed.replace((1 << 24).to_bytes(4, "little"), b"\xe8\3\0\0"))
    train(shell, "data.zip", "run").says("data.zip/data/red/bomb.jpg: it unpacks past its stated")
