"""One training step of a small transformer in PyTorch."""

import torch
from torch import nn

WORDS, WIDTH, HEADS, LENGTH, BATCH = 500, 128, 4, 32, 4


def main() -> None:
    torch.manual_seed(0)
    layers = [nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, activation="gelu", batch_first=True) for _ in (1, 2)]
    model = nn.Sequential(nn.Embedding(WORDS, WIDTH), *layers, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS)).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    words = torch.randint(WORDS, (BATCH, LENGTH + 1)).cuda()
    loss = nn.functional.cross_entropy(model(words[:, :-1]).flatten(0, 1), words[:, 1:].flatten())
    torch.autograd.backward(loss)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    assert 5 < loss.item() < 8


main()
