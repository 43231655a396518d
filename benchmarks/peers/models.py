"""Defines the trainer's models and recipes in PyTorch, with the same tensor names.

With `tuned`, a model uses the same optimizations as the trainer's. They do not change its outputs.
"""

from dataclasses import dataclass, replace

import torch
import torchvision
from darts import Darts
from torch import Tensor, nn
from torch.nn import functional as F


@dataclass(frozen=True)
class Recipe:
    learning_rate: float
    reference_batch: int
    weight_decay: float = 0
    nesterov: bool = False
    label_smoothing: float = 0
    augment: bool = False  # a padded crop and a flip
    auxiliary_weight: float = 0.3


IMAGENET = Recipe(0.1, 256, 1e-4, nesterov=True, label_smoothing=0.1, augment=True)
RECIPES = {
    "mlp": Recipe(0.02, 64),
    "sepcnn": Recipe(0.02, 128),
    "resnet20": Recipe(0.1, 128, 5e-4, nesterov=True, augment=True),
    "vit": Recipe(0.02, 64, label_smoothing=0.1),
    "darts": Recipe(0.025, 96, 3e-4, augment=True, auxiliary_weight=0.4),
    "mobilenetv2": replace(IMAGENET, learning_rate=0.05, weight_decay=4e-5),
    **dict.fromkeys(("resnet18", "resnet50", "googlenet"), IMAGENET),
}


class Mlp(nn.Module):
    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        self.fc1, self.fc2, self.fc3 = (
            nn.Linear(inputs, 256),
            nn.Linear(256, 128),
            nn.Linear(128, classes),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.fc3(self.fc2(self.fc1(x.flatten(1)).relu()).relu())


class Separable(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(inputs, inputs, 3, padding=1, groups=inputs, bias=False)
        self.pointwise = nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.pointwise(self.depthwise(x))


class SepCnn(nn.Module):
    def __init__(self, channels: int, side: int, classes: int, tuned: bool) -> None:
        super().__init__()
        self.tuned = tuned
        self.stem = nn.Conv2d(channels, 32, 3, padding=1)
        self.separable1 = Separable(32, 32)
        self.separable2, self.separable3 = Separable(32, 64), Separable(64, 64)
        self.separable4, self.separable5 = Separable(64, 128), Separable(128, 128)
        self.dense, self.classifier = (
            nn.Linear(128 * (side // 8) ** 2, 128),
            nn.Linear(128, classes),
        )
        for name, parameter in self.named_parameters():
            if name.endswith("bias"):
                nn.init.zeros_(parameter)
            else:
                nn.init.normal_(parameter, std=parameter[0].numel() ** -0.5)

    def selu(self, x: Tensor) -> Tensor:
        return F.selu(x, inplace=self.tuned)

    def pool(self, x: Tensor) -> Tensor:
        return self.selu(F.max_pool2d(x, 2)) if self.tuned else F.max_pool2d(self.selu(x), 2)

    def forward(self, x: Tensor) -> Tensor:
        x = self.pool(self.separable1(self.selu(self.stem(x))))
        x = self.pool(self.separable3(self.selu(self.separable2(x))))
        x = self.pool(self.separable5(self.selu(self.separable4(x))))
        return self.classifier(self.selu(self.dense(x.flatten(1))))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.padding = (outputs - inputs) // 2
        self.conv1 = nn.Conv2d(inputs, outputs, 3, 2 if self.padding else 1, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        if self.padding:
            x = F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.padding, self.padding))
        y += x
        return y.relu_()


class ResNet20(nn.Module):
    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(channels, 16, 3, 1, 1, bias=False), nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(Block(inputs, outputs), Block(outputs, outputs), Block(outputs, outputs))
            for inputs, outputs in ((16, 16), (16, 32), (32, 64))
        )
        self.fc = nn.Linear(64, classes)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, mode="fan_out")

    def forward(self, x: Tensor) -> Tensor:
        x = self.layer3(self.layer2(self.layer1(self.bn1(self.conv1(x)).relu_())))
        return self.fc(F.adaptive_avg_pool2d(x, 1).flatten(1))


def build(name: str, channels: int, side: int, classes: int, tuned: bool) -> nn.Module:
    if name == "mlp":
        model: nn.Module = Mlp(channels * side * side, classes)
    elif name == "sepcnn":
        model = SepCnn(channels, side, classes, tuned)
    elif name == "resnet20":
        model = ResNet20(channels, classes)
    elif name == "vit":
        model = torchvision.models.VisionTransformer(side, 7, 4, 4, 64, 256, num_classes=classes)
        model.conv_proj = nn.Conv2d(channels, 64, 7, 7)
    elif name == "darts":
        model = Darts(channels, classes)
    elif name == "mobilenetv2":
        model = torchvision.models.mobilenet_v2(num_classes=classes)
    elif name == "googlenet":
        model = torchvision.models.googlenet(num_classes=classes, init_weights=False)
    else:
        model = torchvision.models.get_model(name, num_classes=classes, zero_init_residual=True)
    if not tuned:
        return model
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            # Nothing reads this counter, and it costs a kernel for each layer and training step.
            layer.num_batches_tracked = None
    return model.to(memory_format=torch.channels_last)
