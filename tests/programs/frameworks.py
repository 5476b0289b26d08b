"""Launches CUDA kernels through the framework that the argument names."""

import sys


def cupy() -> None:
    import cupy as cp

    source = """extern "C" __global__ void square(const float *x, float *y, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) y[i] = x[i] * x[i];
    }"""
    x = cp.asarray([float(i) for i in range(1000)], dtype=cp.float32)
    y = cp.zeros(1000, dtype=cp.float32)
    cp.RawKernel(source, "square")((4,), (256,), (x, y, cp.int32(1000)))
    assert y.get()[30] == 900


def triton() -> None:
    import torch
    import triton
    import triton.language as tl

    def add(x: tl.tensor, y: tl.tensor, out: tl.tensor, n: int, block: tl.constexpr) -> None:
        at = tl.program_id(0) * block + tl.arange(0, block)
        tl.store(out + at, tl.load(x + at, mask=at < n) + tl.load(y + at, mask=at < n), mask=at < n)

    # Triton looks for names among a kernel's globals.
    globals()["tl"] = tl
    x = torch.arange(1000.0).cuda()
    out = torch.zeros(1000).cuda()
    triton.jit(add)[(4,)](x, x, out, 1000, block=256)
    assert out.cpu()[30] == 60


def torch() -> None:
    import torch

    x = torch.linspace(-3, 3, 64 * 100).reshape(64, 100)
    result = torch.softmax(x.cuda() * 2, dim=1).cpu()
    assert torch.allclose(result, torch.softmax(x * 2, dim=1))


{"cupy": cupy, "triton": triton, "torch": torch}[sys.argv[1]]()
