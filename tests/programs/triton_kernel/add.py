"""Writes the PTX of a Triton kernel to the file that its argument names."""

import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


def add(x: tl.tensor, y: tl.tensor, total: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(total + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)


types = {"x": "*fp32", "y": "*fp32", "total": "*fp32", "n": "i32", "BLOCK": "constexpr"}
source = ASTSource(triton.jit(add), types, {"BLOCK": int(sys.argv[1])})
Path(sys.argv[2]).write_text(triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ptx"])
