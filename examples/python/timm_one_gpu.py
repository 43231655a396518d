"""Usage: SCRIPT FOLDER EPOCHS. Fine-tunes a timm model on the classes in FOLDER/{train,val}."""

import sys

import timm
import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder


def main(folder: str, epochs: int) -> None:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    data = ImageFolder(f"{folder}/train", timm.data.create_transform(224, is_training=True))
    test = ImageFolder(f"{folder}/val", timm.data.create_transform(224))
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=len(data.classes))
    optimizer = torch.optim.AdamW(model.to(device).parameters(), lr=1e-3)
    loader = DataLoader(data, batch_size=32, shuffle=True, num_workers=2)
    test_loader = DataLoader(test, batch_size=32, num_workers=2)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(loader))

    for epoch in range(epochs):
        model.train()
        for images, labels in loader:
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
            loss.backward()
            optimizer.step()
            scheduler.step()
        model.eval()
        with torch.no_grad():
            correct = sum((model(x.to(device)).argmax(1).cpu() == y).sum() for x, y in test_loader)
        print(f"epoch {epoch + 1}: accuracy {correct / len(test):.1%}")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
