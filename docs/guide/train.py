"""Trains a small GPT on random tokens."""

import numpy as np
import torch
from torch import nn

BATCH, LENGTH, WIDTH, HEADS, LAYERS, WORDS = 32, 512, 512, 8, 4, 8192


def causal_mask() -> torch.Tensor:
    mask = np.triu(np.full((LENGTH, LENGTH), -np.inf), 1)
    return torch.from_numpy(mask).float().cuda()


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.before, self.between = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        mask = causal_mask()
        normed = self.before(x)
        x = x + self.attention(normed, normed, normed, attn_mask=mask, need_weights=False)[0]
        return x + self.mlp(self.between(x))


torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(WORDS, WIDTH), *(Block() for _ in range(LAYERS)), nn.Linear(WIDTH, WORDS)).cuda()
optimizer = torch.optim.AdamW(model.parameters(), 3e-4, foreach=False)
for _ in range(60):
    batch = torch.randint(WORDS, (BATCH, LENGTH + 1), device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        loss = nn.functional.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss:.4f}")
