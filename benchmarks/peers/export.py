"""export.py MODEL DATA FILE writes one of the baselines' models for the trainer."""

import sys

import batches
import models
import torch
import yoke


def main() -> None:
    name, data, path = sys.argv[1:]
    train, _, classes = batches.read(data)
    _, side, _, channels = train.pixels.shape
    model = models.build(name, channels, side, classes, tuned=False)
    yoke.export(model, torch.zeros(1, channels, side, side), path)


if __name__ == "__main__":
    main()
