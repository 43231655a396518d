"""Labels in tables and in files' names give the very runs that class folders give."""

import csv
import io
import shutil
from pathlib import Path

import pytest
import tensors
from archives import QUICK, images_of, result, write_shards
from pictures import COLOURS, fill

CLASSES = sorted(COLOURS)


def train(shell, data, out, status=0):
    return shell.train(f"{QUICK} --kernels library --data {data}", 1, out, status)


def flatten(source, folder, name):
    """Copies class folders into one. Returns the new paths with their classes."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    rows = []
    for i, image in enumerate(images_of(source)):
        label = image.parent.name
        rows.append((Path(shutil.copy(image, Path(folder, name.format(label, i)))), label))
    return rows


@pytest.fixture
def expected(shell):
    fill("data/train", 8)
    fill("data/val", 2)
    return result(train(shell, "data", "files"))


def test_a_table_as_kaggle_saves_it(shell, expected):
    for split, source in (("train", "train"), ("test", "val")):
        rows = flatten(f"data/{source}", f"kaggle/{split}_images", "{1:03}.jpg")
        lines = [f"{path.stem},{label}\n" for path, label in reversed(rows)]
        Path(f"kaggle/{split}.csv").write_text("id,breed\n" + "".join(lines))
    done = train(shell, "kaggle/train.csv --val-data kaggle/test.csv", "run")
    assert result(done) == expected and "with labels in 'breed' (column 2)" in done.out
    Path("kaggle/slip.csv").write_text(
        Path("kaggle/train.csv").read_text().replace("red", "rde", 1)
    )
    assert "mistyped: 'rde'" in train(shell, "kaggle/slip.csv --steps 1", "slip").err
    train(shell, "kaggle", "other", 2).says("give it as --data", "kaggle/train.csv")

    Path("kaggle/test.csv").write_text("id\n005\n000\n")
    rows = list(csv.DictReader(io.StringIO(shell.train("--predict kaggle/test.csv", 2).out)))
    assert [row["file"] for row in rows] == [f"kaggle/test_images/00{i}.jpg" for i in (5, 0)]


def test_a_table_with_splits_resumes_after_a_bad_file_is_removed(shell, expected):
    lines = [
        f"{path};{path.parent.name};{path.parts[1]}\r\n" for path in Path("data").glob("*/*/*")
    ]
    Path("all.csv").write_text("Pets\r\n\r\nDatei;Klasse;Split\r\n" + "".join(lines), "utf-16")
    assert result(train(shell, "all.csv", "run")) == expected
    Path("data/train/red/3.jpg").write_text("no picture")
    assert train(shell, "all.csv --steps 4", "bad").summary["skipped_files"]
    Path("data/train/red/3.jpg").unlink()
    assert "1 removed" in train(shell, "all.csv", "bad").out


def test_flat_folders_with_the_class_in_each_name(shell, expected):
    flatten("data/train", "pets/train", "{}.{:02}.jpg")
    flatten("data/val", "pets/val", "{}.{:02}.jpg")
    flatten("data/val", "pets/test1", "{1}.jpg")
    done = train(shell, "pets", "run")
    assert result(done) == expected and "pets/test1/" in done.err
    shell.run("tar cf train.tar -C pets train")
    assert result(train(shell, "train.tar --val-data pets/val", "packed")) == expected


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [
        ("LOC_val_solution.csv", "ImageId,PredictionString\n", "{stem},{label} 1 2 3 {number}\n"),
        ("val.txt", "", "{stem}.JPEG {number}\n"),
        ("val/annotations.txt", "", "{stem}.JPEG\t{label}\t0\t32\n"),
        ("validation_synset_labels.txt", "", "{label}\n"),
    ],
)
def test_a_flat_validation_folder_with_a_list_of_labels(shell, expected, name, header, line):
    shutil.copytree("data/train", "net/train")
    rows = flatten("data/val", "net/val/images" if "/" in name else "net/val", "val_{1:04}.JPEG")
    if "/" not in name:
        train(shell, "net --steps 2", "before")
    lines = [line.format(stem=path.stem, label=c, number=CLASSES.index(c)) for path, c in rows]
    Path("net", name).write_text(header + "".join(lines))
    done = train(shell, "net", "run")
    assert result(done) == expected and "not used" not in done.err
    if name != "val.txt":
        return
    assert "keeps the splits" in train(shell, "net", "before").err
    # ImageNet's own list counts from 1, in an order of its own.
    Path("net", name).write_text("".join(f"{CLASSES.index(c) + 1}\n" for _, c in rows))
    done = train(shell, "net --steps 1", "from-1")
    assert "has the labels 1 to 3" in done.err and "held out" in done.out


def test_validation_data_of_another_form(shell, expected):
    write_shards("data/val", "shards/{}.tar", 2, numbers=CLASSES)
    done = train(shell, "data/train --val-data shards", "run")
    assert result(done) == expected and "read as indexes of the classes: 0 is 'blue'" in done.err
    Path("elsewhere").mkdir()
    assert " of 6)" in shell.run("cd elsewhere && trainer --out ../run --evaluate").out
    shell.run("cd elsewhere && trainer --out ../run --epochs 3")
    train(shell, "data/train --val-data data/train", "run", 2).says("holds a run on other data")
    fill("odd", 1, {"pink": (200, 99, 99)})
    train(shell, "data --val-data odd", "new", 2).says("odd has the class 'pink'")
    train(shell, "data --val-data synthetic:3x8x8:3", "new", 2).says("one is image files")


def test_arrays_take_validation_data_and_are_predicted(shell):
    tensors.write_idx("both", 64, 20)
    tensors.write_idx("first", 64, 7)
    flags = "--model mlp --epochs 1 --precision fp32 --data"
    both = shell.train(f"{flags} both", out="together")
    assert result(shell.train(f"{flags} first --val-data both")) == result(both)
    shell.run("mkdir tests && cp both/t10k* tests")
    assert result(shell.train(f"{flags} first --val-data tests", out="apart")) == result(both)
    shell.train(f"{flags} tests", out="none", status=2).says("none for training")
    rows = list(csv.DictReader(io.StringIO(shell.train("--predict both", 3).out)))
    assert [row["file"] for row in rows] == [f"both#{i}" for i in range(20)]
    right = tensors.fashion(20, "t10k")[1] == [int(row["label"]) for row in rows]
    assert right.sum() == both.summary["eval"]["correct"]
