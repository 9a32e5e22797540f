"""The floor under training `tiny`: steps on one batch that is already in memory."""

import sys

import torch
from torch.nn import functional

from lrtrain.models.architectures import BACKBONES
from lrtrain.models.backbone import Backbone

BATCH = 64


def bare_steps(steps, classes, out=None):
    model, head = Backbone(BACKBONES["tiny"]).to(memory_format=torch.channels_last), torch.nn.Linear(512, classes)
    optimiser = torch.optim.SGD([*model.parameters(), *head.parameters()], 0.01, 0.9, weight_decay=5e-4)
    images, labels = torch.randn(BATCH, 112, 112, 3).permute(0, 3, 1, 2), torch.randint(classes, [BATCH])
    for _ in range(steps):
        optimiser.zero_grad()
        functional.cross_entropy(head(model(images)), labels).backward()
        optimiser.step()


if __name__ == "__main__":
    bare_steps(*map(int, sys.argv[1:]))
