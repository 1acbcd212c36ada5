"""A GPT in PyTorch with nanoGPT's published settings for a CPU: python small_gpt.py TEXT

It learns the letters of the first nine tenths, and prints its loss on the rest. Unlike nanoGPT, it
scores only once and saves nothing, which spares it time.
"""

import math
import sys
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

LAYERS, HEADS, WIDTH, CONTEXT, BATCH, STEPS, WARMUP = 4, 4, 128, 64, 12, 2000, 100


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH, bias=False)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.perceptron = nn.Sequential(
            nn.LayerNorm(WIDTH, bias=False),
            nn.Linear(WIDTH, 4 * WIDTH, bias=False),
            nn.GELU(),
            nn.Linear(4 * WIDTH, WIDTH, bias=False),
        )
        for first in (self.qkv, self.perceptron[1]):
            nn.init.normal_(first.weight, std=0.02)
        for last in (self.out, self.perceptron[3]):
            nn.init.normal_(last.weight, std=0.02 / math.sqrt(2 * LAYERS))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.perceptron(x)


def share_of_peak(step: int) -> float:
    if step < WARMUP:
        return (step + 1) / (WARMUP + 1)
    return 0.55 + 0.45 * math.cos(math.pi * (step - WARMUP) / (STEPS - WARMUP))


def main() -> None:
    torch.manual_seed(0)
    raw = torch.frombuffer(bytearray(Path(sys.argv[1]).read_bytes()), dtype=torch.uint8)
    letters, text = raw.unique(return_inverse=True)
    train, valid = text.tensor_split([len(text) * 9 // 10])
    embed, places = (nn.Parameter(0.02 * torch.randn(n, WIDTH)) for n in (len(letters), CONTEXT))
    body = nn.Sequential(*(Block() for _ in range(LAYERS)), nn.LayerNorm(WIDTH, bias=False))
    weights = [embed, places, *body.parameters()]
    groups = [
        {"params": [x for x in weights if x.ndim > 1], "weight_decay": 0.1},
        {"params": [x for x in weights if x.ndim == 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, 1e-3, (0.9, 0.99), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, share_of_peak)

    def loss_of(batch: torch.Tensor) -> torch.Tensor:
        logits = body(functional.embedding(batch[:, :-1], embed) + places) @ embed.T
        return functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())

    windows = train.unfold(0, CONTEXT + 1, 1)
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss_of(windows[torch.randint(len(windows), [BATCH])]).backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        batches = valid.unfold(0, CONTEXT + 1, CONTEXT).split(64)
        total = sum(len(batch) * loss_of(batch).item() for batch in batches)
    print(total / sum(map(len, batches)))


if __name__ == "__main__":
    main()
