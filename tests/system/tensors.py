"""Reads the weights and the data of runs, and compares runs with each other.

A few training steps move the weights by about a thousandth of their norm, so a bound relative to
that norm passes even a wrong learning rate. The comparisons here are relative to the update, which
is the weights minus the initial weights, and each one checks that its bound rejects a control.
"""

import gzip
import json
import re
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
from harness import FASHION

# No comparison may be looser than this, however noisy the hardware. It is half of the error that a
# learning rate makes when it is 10% wrong.
LOOSEST_BOUND = 0.05
# Batch-norm statistics come from the forward pass alone, so a ReLU that flips hardly moves them.
LOOSEST_STATISTICS_BOUND = 1e-3


def decode(raw):
    (length,) = struct.unpack("<Q", raw[:8])
    header = json.loads(raw[8 : 8 + length])
    header.pop("__metadata__", None)
    types = {
        "F64": "f8",
        "F32": "f4",
        "F16": "f2",
        "BF16": "u2",
        "I64": "i8",
        "I32": "i4",
        "U8": "u1",
    }
    found = {}
    for name, entry in header.items():
        begin, end = (8 + length + offset for offset in entry["data_offsets"])
        values = np.frombuffer(memoryview(raw)[begin:end], types[entry["dtype"]])
        if entry["dtype"] == "BF16":  # NumPy lacks this type, which is the upper half of a float.
            values = (values.astype(np.uint32) << 16).view(np.float32)
        found[name] = values.reshape(entry["shape"])
    return found


def load(path):
    return decode(Path(path).read_bytes())


def weights(folder):
    return load(Path(folder, "model.safetensors"))


def card(folder):
    raw = Path(folder, "model.safetensors").read_bytes()
    return json.loads(
        json.loads(raw[8 : 8 + struct.unpack("<Q", raw[:8])[0]])["__metadata__"]["yoke"]
    )


def last_checkpoint(folder):
    return max(Path(folder, "checkpoints").glob("step-*"))


def copy_without_momentum(folder, copy):
    """Copies a run of the trainer, and zeroes the momentum in the copy's last checkpoint.

    Resuming the copy is the control for a resume: it is what a lost optimizer state would give.
    """
    checkpoint = last_checkpoint(shutil.copytree(folder, copy))
    raw = bytearray((checkpoint / "tensors.safetensors").read_bytes())
    for name, tensor in decode(raw).items():
        if name.startswith("optimizer.momentum."):
            tensor.fill(0)  # The tensor is a view of `raw`.
    (checkpoint / "tensors.safetensors").write_bytes(raw)
    checksums = json.loads((checkpoint / "checksums.json").read_text())
    checksums["tensors.safetensors"] = f"{zlib.crc32(raw):08x}"
    (checkpoint / "checksums.json").write_text(json.dumps(checksums))


def initial_weights(shell, flags):
    """Returns the weights that the trainer starts from, given flags for the model and the data."""
    frozen = "--lr 1e-30 --steps 1 --global-batch 2 --precision fp32"
    shell.run(f"CUDA_VISIBLE_DEVICES= trainer {flags} {frozen} --out initial")
    return weights("initial")


def initial_own_weights(shell, words):
    """Returns the weights that own_model starts from. It overwrites plain.safetensors.

    A mask that is infinite on purpose is left out, as no update can be measured on it.
    """
    shell.run(f"own_model plain=1 {words} epochs=0")
    return {name: tensor for name, tensor in load("plain.safetensors").items() if name != "mask"}


def flatten(found, names):
    return np.concatenate([found[name].ravel() for name in names], dtype=np.float64)


def distance(first, second, keep=lambda name: True):
    """Returns the L2 norm of the difference, divided by that of the first."""
    names = [name for name in first if keep(name)]
    a, b = flatten(first, names), flatten(second, names)
    assert np.linalg.norm(a) > 0, "the reference is zero or NaN"
    return np.linalg.norm(a - b) / np.linalg.norm(a)


def update(start, end):
    """Returns how far each parameter has moved. Batch-norm statistics are left out."""
    return {
        name: end[name].astype(np.float64) - start[name]
        for name in end
        if "running_" not in name and "tracked" not in name
    }


def momentum(folder):
    """Returns each parameter's momentum. After one step of SGD, that is its gradient."""
    prefix = "optimizer.momentum."
    state = load(last_checkpoint(folder) / "tensors.safetensors")
    return {name.removeprefix(prefix): state[name] for name in state if name.startswith(prefix)}


def changes(folder, start=None):
    """Returns what a run of the trainer has changed, in parts that are compared separately.

    One part is the "update" if the initial weights are given, and otherwise the "momentum". A
    model with batch norm also has its "statistics", less the 0 and the 1 that they start from.
    """
    end = weights(folder)
    parts = {"update": update(start, end)} if start else {"momentum": momentum(folder)}
    statistics = {
        name: end[name].astype(np.float64) - (1 if name.endswith("_var") else 0)
        for name in end
        if "running_" in name
    }
    if statistics:
        parts["statistics"] = statistics
    return parts


def errors(expected, actual):
    """Returns the relative error of each part of a run's changes."""
    return {part: distance(expected[part], actual[part]) for part in expected}


def assert_same_training(reference, *others, within, start=None, repeat=None, control=None):
    """Asserts that the runs in the other folders made the same changes as the reference run.

    `repeat` is a second run of the reference's command, for hardware that is not deterministic.
    The bounds then grow to three times that noise floor, but never past LOOSEST_BOUND.

    `control` is a run with a deliberate fault, which must miss a bound by a clear margin. With or
    without one, each bound must reject changes that are 10% too large.
    """
    expected = changes(reference, start)
    assert others, "there is nothing to compare"
    bounds = dict.fromkeys(expected, within)
    if "statistics" in bounds:
        bounds["statistics"] = min(within, LOOSEST_STATISTICS_BOUND)
    if repeat:
        for part, noise in errors(expected, changes(repeat, start)).items():
            assert noise < LOOSEST_BOUND, f"{repeat} is too noisy: its {part} is off by {noise}"
            bounds[part] = max(bounds[part], min(3 * noise, LOOSEST_BOUND))

    for other in others:
        actual = changes(other, start)
        found = errors(expected, actual)
        assert all(found[part] < bounds[part] for part in bounds), (
            f"{other} differs from {reference} by {found}, and the bounds are {bounds}"
        )
        for part, bound in bounds.items():
            too_large = {name: 1.1 * tensor for name, tensor in actual[part].items()}
            assert distance(expected[part], too_large) > bound, f"{bound} passes a wrong {part}"

    if control:
        found = errors(expected, changes(control, start))
        assert any(found[part] > 1.5 * bounds[part] for part in bounds), (
            f"the control {control} differs by only {found}, and the bounds are {bounds}"
        )


def assert_same_deep_gradients(reference, other, *, repeat, control):
    """Compares runs of a deep model at a learning rate so small that the weights stay fixed.

    The momentum is then a sum of gradients. Even so, rounding flips enough ReLUs in darts to turn
    it by 5%, though it keeps its length. So each block of layers has a wide bound on its error,
    which grows with the noise between `reference` and `repeat`, and a narrow bound on its length.
    """
    least_bound, most_bound, length_bound = 0.12, 0.2, 0.03
    expected, actual, repeated = (momentum(folder) for folder in (reference, other, repeat))
    assert expected, "there is nothing to compare"
    blocks = {}
    for name in expected:
        blocks.setdefault(re.match(r"\w+(\.\d+)?", name)[0], []).append(name)
    for block, names in blocks.items():
        noise = distance(expected, repeated, names.__contains__)
        assert noise < most_bound, f"{repeat} is too noisy: {block} is off by {noise}"
        bound = np.clip(3 * noise, least_bound, most_bound)
        error = distance(expected, actual, names.__contains__)
        assert error < bound, f"{block} is off by {error}, and the bound is {bound}"
        length = np.linalg.norm(flatten(actual, names)) / np.linalg.norm(flatten(expected, names))
        assert abs(length - 1) < length_bound < abs(1.1 * length - 1), (
            f"{block} is {length} times as long"
        )
    error = distance(expected, momentum(control))
    assert error > 1.5 * most_bound, f"the control {control} differs by only {error}"


def parameter_errors(expected, actual, start):
    """Returns each parameter's error, relative to its update or to itself, whichever is smaller."""
    found = {}
    for name, moved in update(start, expected).items():
        right = expected[name].astype(np.float64)
        error = np.linalg.norm(actual[name] - right)
        scale = min(np.linalg.norm(moved), np.linalg.norm(right))
        if scale > 0:
            found[name] = error / scale
        else:  # A frozen or unused parameter must not move at all.
            found[name] = 0 if error == 0 else np.inf
    return found


def assert_same_parameters(expected, actual, start, within):
    """Compares parameters one by one, so that a large one cannot hide a fault in a small one.

    As a control, the bound must reject an update that is 10% too large in each trained parameter.
    """
    # Only the parameters in `start` count, which leaves out the buffers.
    expected, actual = ({name: each[name] for name in start} for each in (expected, actual))
    found = parameter_errors(expected, actual, start)
    wrong = {name: error for name, error in found.items() if not error < within}
    assert not wrong, f"these errors are not below {within}: {wrong}"

    trained = [name for name, moved in update(start, expected).items() if moved.any()]
    assert trained, "no parameter has moved"
    too_far = {name: start[name] + 1.1 * moved for name, moved in update(start, actual).items()}
    found = parameter_errors(expected, too_far, start)
    passed = [name for name in trained if found[name] < within]
    assert not passed, f"{within} passes a wrong update of {passed}"


def fashion(count, part="train"):
    with gzip.open(FASHION / f"{part}-images-idx3-ubyte.gz") as images:
        pixels = np.frombuffer(images.read(16 + 784 * count)[16:], np.uint8).reshape(count, 28, 28)
    with gzip.open(FASHION / f"{part}-labels-idx1-ubyte.gz") as labels:
        return pixels, np.frombuffer(labels.read(8 + count)[8:], np.uint8)


def mlp_score(path, model_card, count):
    """Returns how many of the first test images the mlp in a file or a checkpoint gets right."""
    found = {name.removeprefix("model."): value for name, value in load(path).items()}
    pixels, labels = fashion(count, "t10k")
    scale = model_card["preprocessing"]
    x = (pixels.reshape(count, -1) / 255 - scale["mean"][0]) / scale["std"][0]
    for layer in ("fc1", "fc2"):
        x = np.maximum(x @ found[f"{layer}.weight"].T + found[f"{layer}.bias"], 0)
    return int(((x @ found["fc3.weight"].T + found["fc3.bias"]).argmax(1) == labels).sum())


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def bmp(pixels):
    """Returns a BMP file. Each row of pixels must fill a multiple of four bytes."""
    height, width, _ = pixels.shape
    header = struct.pack("<2sI4xIIiiHH24x", b"BM", 54 + pixels.size, 54, 40, width, -height, 1, 24)
    return header + pixels[:, :, ::-1].tobytes()


def write_idx(folder, train, test, compress=False):
    """Writes the first samples of Fashion-MNIST as IDX files."""
    Path(folder).mkdir(parents=True)
    for part, count in (("train", train), ("t10k", test)):
        for name, array in zip(("images-idx3", "labels-idx1"), fashion(count, part), strict=True):
            path = Path(folder, f"{part}-{name}-ubyte" + (".gz" if compress else ""))
            if count:
                path.write_bytes(gzip.compress(idx(array)) if compress else idx(array))
