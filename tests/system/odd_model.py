"""A small classifier with everything that makes a model hard to export."""

import torch
from torch import nn
from torch.nn import functional as F


class OddModel(nn.Module):
    def __init__(self, channels=3, classes=3, noise=0.0):
        super().__init__()
        self.noise = noise
        self.frozen = nn.Conv2d(channels, 8, 3, padding=1).requires_grad_(False)
        self.conv = nn.Conv2d(8, 8, 3, 2, 1, bias=False)
        self.norm = nn.BatchNorm2d(8, momentum=0.3)
        self.frozen_norm = nn.BatchNorm2d(8).eval()
        self.attention = nn.MultiheadAttention(8, 2, dropout=noise, batch_first=True)
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)
        self.second.weight = self.first.weight
        self.flat_norm = nn.BatchNorm1d(8, affine=False)
        self.head, self.auxiliary = nn.Linear(8, classes), nn.Linear(8, classes)
        self.unused = nn.Linear(2, 2)
        self.register_buffer("mask", torch.full((4, 4), -torch.inf).triu(1))
        self.register_buffer("scale", torch.linspace(0.5, 1.5, 8), persistent=False)
        self.register_buffer("average", torch.zeros(8))
        self.shift = torch.linspace(-1, 1, 8)

    def forward(self, x):
        x = self.frozen_norm(self.norm(self.conv(self.frozen(x))).tanh_())
        x = F.adaptive_avg_pool2d(F.avg_pool2d(x, 3, 1, 1), 2)
        # This view needs contiguous strides, and the trainer's images have channels last.
        tokens = x.view(x.shape[0], 32).view(x.shape[0] * 8, 4).view(-1, 8, 4).transpose(1, 2)
        attended, _ = self.attention(tokens, tokens, tokens, None, False, self.mask)
        if self.training and self.noise:
            attended = attended * tokens.new_empty(x.shape[0], 1, 1).bernoulli_(1 - self.noise)
        features = (tokens + attended).mean(1, keepdim=True).squeeze()
        with torch.autocast(x.device.type, enabled=False):
            features = features.float() @ torch.eye(8, device=x.device) * self.scale
        features = features + self.shift.to(x.device)
        if self.training:
            with torch.no_grad():
                self.average.lerp_(self.first.weight.mean(0), 0.5)
        hidden = self.flat_norm(self.second(F.gelu(self.first(features))))
        logits = self.head(F.dropout(hidden, self.noise, self.training) + self.average)
        return (logits, self.auxiliary(features)) if self.training else logits


class WritesThroughAView(nn.Module):
    """If its view were a copy, the write would be lost."""

    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(3, 4, 3, 4), nn.Linear(4, 3)

    def forward(self, x):
        x = self.conv(x)
        x.flatten(1)[:, :100] *= 3
        return self.head(x.mean((2, 3)))


class Residual(nn.Module):
    """It has each chain that the trainer fuses, and some that look alike and must stay apart."""

    def __init__(self):
        super().__init__()
        self.stem, self.down = nn.Conv2d(3, 12, 5, 2, 2), nn.Conv2d(12, 16, 1, bias=False)
        self.depthwise = nn.Conv2d(12, 12, 3, 1, 2, 2, groups=12)
        self.wide, self.twice = nn.Conv2d(12, 16, 1), nn.Conv2d(16, 16, 3, 1, 1, bias=False)
        self.norms = nn.ModuleList(nn.BatchNorm2d(width) for width in (12, 16, 16, 16, 16, 16))
        self.hidden, self.head = nn.Linear(16, 8), nn.Linear(8, 3)

    def forward(self, x):
        x = F.max_pool2d(self.stem(x).relu(), 3, 1, 1)
        y = self.norms[1](self.wide(F.relu6(self.norms[0](self.depthwise(x)))))
        y += self.norms[2](self.down(x))
        x = y.relu_()
        x = torch.add(self.norms[3](self.twice(x)), x, alpha=0.5)
        x = F.silu(self.norms[4](self.twice(x)), inplace=True)
        x = x * 2
        seen = x[:, :8]  # This view must see the next line's sum.
        x += self.norms[5](x.detach().square())
        pooled = x.mean((2, 3)) + seen.mean((2, 3)).repeat(1, 2)
        return self.head(F.selu(self.hidden(pooled))) / 8
