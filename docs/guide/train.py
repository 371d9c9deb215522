"""Trains a ResNet on random images, with the usual metrics and logging."""

import logging

import torch
import torchvision
from torch import nn

logging.basicConfig(level=logging.INFO)
CLASSES, BATCH, STEPS = 100, 128, 60

model = torchvision.models.resnet18(num_classes=CLASSES).cuda()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
criterion = nn.CrossEntropyLoss()
images = torch.randint(0, 256, (4 * BATCH, 3, 160, 160), dtype=torch.uint8)
labels = torch.randint(0, CLASSES, (4 * BATCH,))


def train_epoch(steps: int) -> None:
    total_loss, correct = 0.0, 0
    for step in range(1, steps + 1):
        batch = torch.randint(0, len(images), (BATCH,))
        x, y = images[batch].cuda(), labels[batch].cuda()
        output = model(x.float() / 255)
        loss = criterion(output, y)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        total_loss += loss.item()
        correct += (output.argmax(1) == y).sum().item()
        if step % 20 == 0:
            logging.info("step %d: loss %.3f, accuracy %.3f", step, total_loss / step, correct / (step * BATCH))


train_epoch(10)  # warms up
with torch.cuda.nvtx.range("epoch"):
    train_epoch(STEPS)
    torch.cuda.synchronize()
