"""Trains a small transformer as the argument says, and prints a checksum of its weights."""

import ctypes
import hashlib
import os
import sys
from typing import Any

WORDS, WIDTH, HEADS, LENGTH, BATCH, STEPS = 200, 64, 4, 32, 4, 3


def torch_model(in_graph: bool) -> bytes:
    import torch
    from torch import nn

    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, dropout=0, activation="gelu", batch_first=True)
    model = nn.Sequential(nn.Embedding(WORDS, WIDTH), layer, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    words = torch.randint(WORDS, (BATCH, LENGTH + 1)).cuda()

    def step() -> None:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(words[:, :-1]).flatten(0, 1), words[:, 1:].flatten())
        torch.autograd.backward(loss)
        optimizer.step()

    # Libraries set themselves up in the first step, which cannot be captured.
    with torch.cuda.stream(torch.cuda.Stream()):
        step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    if in_graph:
        with torch.cuda.graph(graph):
            step()
    for _ in range(STEPS):
        mark_frame()
        (graph.replay if in_graph else step)()
    return b"".join(weight.detach().cpu().numpy().tobytes() for weight in model.parameters())


def jax_model() -> bytes:
    import jax
    import jax.numpy as jnp
    import numpy as np

    def norm(x: Any) -> Any:
        return (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-5)

    def loss(weights: list[Any], words: Any) -> Any:
        embed, query, key, value, up, down = weights
        x = jax.nn.one_hot(words[:, :-1], WORDS) @ embed
        x += jax.nn.softmax(x @ query @ (x @ key).mT / WIDTH**0.5) @ x @ value
        x += jax.nn.gelu(norm(x) @ up) @ down
        return -(jax.nn.log_softmax(norm(x) @ embed.T) * jax.nn.one_hot(words[:, 1:], WORDS)).mean()

    def step(weights: list[Any], words: Any) -> list[Any]:
        return [weight - slope for weight, slope in zip(weights, jax.grad(loss)(weights, words), strict=True)]

    random = np.random.default_rng(0)
    shapes = [(WORDS, WIDTH), *[(WIDTH, WIDTH)] * 3, (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)]
    weights = [random.standard_normal(shape, np.float32) / 8 for shape in shapes]
    words = random.integers(WORDS, size=(BATCH, LENGTH + 1))
    compiled = jax.jit(step)
    for _ in range(STEPS):
        weights = jax.block_until_ready(compiled(weights, words))
    return b"".join(np.asarray(weight).tobytes() for weight in weights)


def mark_frame() -> None:
    if library := os.environ.get("KERNCASE_RECORD_LIBRARY"):
        ctypes.CDLL(library).kerncase_frame()


trained = jax_model() if sys.argv[1] == "jax" else torch_model(in_graph=sys.argv[1] == "torch-graph")
print(hashlib.sha256(trained).hexdigest())
