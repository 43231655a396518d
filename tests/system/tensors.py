"""Looks into the weights and the data that the trainer writes and reads."""

import gzip
import json
import struct
from pathlib import Path

import numpy as np
from harness import FASHION


def load(path):
    raw = Path(path).read_bytes()
    (length,) = struct.unpack("<Q", raw[:8])
    header = json.loads(raw[8 : 8 + length])
    header.pop("__metadata__", None)
    # NumPy has no bfloat16, so that comes as its bits.
    types = {"F64": "f8", "F32": "f4", "F16": "f2", "BF16": "i2", "I64": "i8", "I32": "i4", "U8": "u1"}
    return {
        name: np.frombuffer(raw[8 + length :][slice(*entry["data_offsets"])], types[entry["dtype"]]).reshape(
            entry["shape"]
        )
        for name, entry in header.items()
    }


def weights(folder):
    return load(Path(folder, "model.safetensors"))


def card(folder):
    raw = Path(folder, "model.safetensors").read_bytes()
    return json.loads(json.loads(raw[8 : 8 + struct.unpack("<Q", raw[:8])[0]])["__metadata__"]["yoke"])


def distance(first, second, keep=lambda name: True):
    """The L2 norm of the difference, over that of the first."""
    a, b = (np.concatenate([each[name].ravel() for name in sorted(first) if keep(name)]) for each in (first, second))
    return np.linalg.norm(a - b) / np.linalg.norm(a)


def fashion(count, part="train"):
    with gzip.open(FASHION / f"{part}-images-idx3-ubyte.gz") as images:
        pixels = np.frombuffer(images.read(16 + 784 * count)[16:], np.uint8).reshape(count, 28, 28)
    with gzip.open(FASHION / f"{part}-labels-idx1-ubyte.gz") as labels:
        return pixels, np.frombuffer(labels.read(8 + count)[8:], np.uint8)


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def bmp(pixels):
    """For rows of a multiple of four bytes."""
    height, width, _ = pixels.shape
    header = struct.pack("<2sI4xIIiiHH24x", b"BM", 54 + pixels.size, 54, 40, width, -height, 1, 24)
    return header + pixels[:, :, ::-1].tobytes()


def write_idx(folder, train, test, compress=False):
    """A part of Fashion-MNIST."""
    Path(folder).mkdir(parents=True)
    for part, count in (("train", train), ("t10k", test)):
        for name, array in zip(("images-idx3", "labels-idx1"), fashion(count, part), strict=True):
            path = Path(folder, f"{part}-{name}-ubyte" + (".gz" if compress else ""))
            if count:
                path.write_bytes(gzip.compress(idx(array)) if compress else idx(array))
