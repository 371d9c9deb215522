"""Trains a small GPT on random tokens. Each of the guide's fixes is a word on the command line: mask, norm, fused."""

import sys
import time

import numpy as np
import torch
from torch import nn

FIXES = set(sys.argv[1:])
STEPS, BATCH, LENGTH, WIDTH, HEADS, LAYERS, WORDS = 40, 16, 512, 512, 8, 4, 8192


def causal_mask() -> torch.Tensor:
    return torch.from_numpy(np.triu(np.full((LENGTH, LENGTH), -np.inf), 1)).float().cuda()


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.before, self.between = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))
        self.register_buffer("mask", causal_mask())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        mask, normed = self.mask if "mask" in FIXES else causal_mask(), self.before(x)
        x = x + self.attention(normed, normed, normed, attn_mask=mask)[0]
        return x + self.mlp(self.between(x))


model = nn.Sequential(nn.Embedding(WORDS, WIDTH), *(Block() for _ in range(LAYERS)), nn.Linear(WIDTH, WORDS)).cuda()
optimizer = torch.optim.AdamW(model.parameters(), 3e-4, **{"fused": True} if "fused" in FIXES else {"foreach": False})
tokens = torch.randint(WORDS, (STEPS, BATCH, LENGTH + 1), device="cuda")
for step, batch in enumerate(tokens):
    if step == 5:
        torch.cuda.synchronize()
        began = time.perf_counter()
    with torch.autocast("cuda", torch.bfloat16):
        loss = nn.functional.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
    optimizer.zero_grad()
    loss.backward()
    if "norm" in FIXES:
        norm = nn.utils.get_total_norm([weight.grad for weight in model.parameters()])
    else:
        norm = sum(weight.grad.norm().item() ** 2 for weight in model.parameters()) ** 0.5
    optimizer.step()
    if step % 20 == 19:
        print(f"step {step}: loss {loss:.3f}, gradient norm {norm:.2f}")
torch.cuda.synchronize()
print(f"step_ns={(time.perf_counter() - began) / (STEPS - 5) * 1e9:.0f}")
