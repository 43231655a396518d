"""The trainer's darts in PyTorch, with the same tensor names, for images of 32x32."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Each pair of edges is summed into a new state. An edge is an operation and the state it reads.
NORMAL = [("sep", 0), ("sep", 1), ("sep", 0), ("sep", 1), ("sep", 1), ("", 0), ("", 0), ("dil", 2)]
REDUCTION = [("max", 0), ("max", 1), ("", 2), ("max", 1), ("max", 0), ("", 2), ("", 2), ("max", 1)]
KEPT = 0.9  # The trainer's falls from 1 to 0.8 over a run.


def conv(inputs: int, outputs: int, kernel: int = 1, **options: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, bias=False, **options)


class Separable(nn.Module):
    def __init__(self, channels: int, dilation: int = 1) -> None:
        super().__init__()
        self.depthwise = conv(
            channels, channels, 3, padding=dilation, dilation=dilation, groups=channels
        )
        self.pointwise, self.bn = conv(channels, channels), nn.BatchNorm2d(channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.bn(self.pointwise(self.depthwise(x.relu())))


class Fit(nn.Module):
    def __init__(self, inputs: int, outputs: int, halves: bool) -> None:
        super().__init__()
        self.halves, self.bn = halves, nn.BatchNorm2d(outputs)
        if halves:
            self.even, self.odd = (conv(inputs, outputs // 2, stride=2) for _ in range(2))
        else:
            self.conv = conv(inputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = x.relu()
        if not self.halves:
            return self.bn(self.conv(x))
        return self.bn(torch.cat([self.even(x), self.odd(F.pad(x, (-1, 1, -1, 1)))], 1))


def operation(kind: str, channels: int) -> nn.Module:
    if kind == "sep":
        return nn.Sequential(Separable(channels), Separable(channels))
    if kind == "dil":
        return Separable(channels, 2)
    return nn.MaxPool2d(3, 2, 1) if kind else nn.Identity()


class Cell(nn.Module):
    def __init__(self, inputs: tuple[int, int], channels: int, reduces: bool, halves: bool) -> None:
        super().__init__()
        self.edges = REDUCTION if reduces else NORMAL
        self.fit0, self.fit1 = Fit(inputs[0], channels, halves), Fit(inputs[1], channels, False)
        self.ops = nn.ModuleList(operation(kind, channels) for kind, _ in self.edges)

    def follow(self, edge: int, states: list[Tensor]) -> Tensor:
        kind, source = self.edges[edge]
        x = self.ops[edge](states[source])
        if not kind or not self.training:
            return x
        return x * ((torch.rand(len(x), 1, 1, 1, device=x.device) < KEPT) / KEPT).to(x.dtype)

    def forward(self, before: Tensor, last: Tensor) -> Tensor:
        states = [self.fit0(before), self.fit1(last)]
        for edge in range(0, len(self.edges), 2):
            states.append(self.follow(edge, states) + self.follow(edge + 1, states))
        return torch.cat(states[2:], 1)


class Auxiliary(nn.Module):
    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = conv(inputs, 128), nn.BatchNorm2d(128)
        self.conv2, self.bn2 = conv(128, 768, 2), nn.BatchNorm2d(768)
        self.fc = nn.Linear(768, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.bn1(self.conv1(F.avg_pool2d(x.relu(), 5, 3))).relu_()
        return self.fc(self.bn2(self.conv2(x)).relu_().flatten(1))


class Darts(nn.Module):
    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        stem = {"conv": conv(channels, 108, 3, padding=1), "bn": nn.BatchNorm2d(108)}
        self.stem, self.cells = nn.ModuleDict(stem), nn.ModuleList()
        inputs, width = (108, 108), 36
        for i in range(20):
            width *= 2 if i in (6, 13) else 1
            self.cells.append(Cell(inputs, width, reduces=i in (6, 13), halves=i in (7, 14)))
            inputs = inputs[1], 4 * width
        self.aux, self.classifier = Auxiliary(4 * width, classes), nn.Linear(4 * width, classes)

    def forward(self, x: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        before = last = self.stem["bn"](self.stem["conv"](x))
        for i, cell in enumerate(self.cells):
            before, last = last, cell(before, last)
            if i == 13:
                middle = last
        logits = self.classifier(last.mean((2, 3)))
        return (logits, self.aux(middle)) if self.training else logits
