"""Usage: SCRIPT FOLDER EPOCHS. Fine-tunes a timm model on the classes in FOLDER/{train,val}."""

import sys

import timm
import torch
import yoke
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder


def main(folder: str, epochs: int) -> None:
    world = yoke.join_world()
    device = world.device
    data = ImageFolder(f"{folder}/train", timm.data.create_transform(224, is_training=True))
    test = ImageFolder(f"{folder}/val", timm.data.create_transform(224))
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=len(data.classes))
    optimizer = torch.optim.AdamW(model.to(device).parameters(), lr=1e-3)
    parallel = yoke.DataParallel(
        world, model, optimizer, samples=len(data), batch=32, epochs=epochs, out="run"
    )
    loader = DataLoader(data, batch_sampler=parallel.sampler, num_workers=2)
    validation = parallel.validation(len(test))
    test_loader = DataLoader(test, batch_sampler=validation, num_workers=2)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(loader))
    parallel.keep(scheduler=scheduler)

    for epoch in parallel.epochs():
        model.train()
        for images, labels in parallel.batches(loader):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
            parallel.backward(loss)
            parallel.step(optimizer)
            scheduler.step()
        model.eval()
        with torch.no_grad():
            correct = sum((model(x.to(device)).argmax(1).cpu() == y).sum() for x, y in test_loader)
        accuracy = validation.log(accuracy=correct)["accuracy"]
        world.say(f"epoch {epoch + 1}: accuracy {accuracy:.1%}")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
