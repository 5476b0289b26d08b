"""What a case is: the body of a kernel, its operands, and how closely the engine must follow the GPU."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

HEADER = ".version 8.7\n.target sm_90\n.address_size 64\n"

# Each thread finds its number in the grid in %id.
KERNEL = """
.visible .entry NAME(.param .u64 in0, .param .u64 in1, .param .u64 in2, .param .u64 in3, .param .u64 out,
    .param .u64 image)
{
.reg .pred %p<8>; .reg .b16 %h<40>; .reg .b32 %r<40>, %id, %lane, %t; .reg .b64 %d<40>, %in<4>, %out, %image, %at;
ld.param.u64 %in0, [in0]; ld.param.u64 %in1, [in1]; ld.param.u64 %in2, [in2]; ld.param.u64 %in3, [in3];
ld.param.u64 %out, [out]; ld.param.u64 %image, [image];
mov.u32 %id, %ctaid.x; mov.u32 %t, %tid.x; mad.lo.u32 %id, %id, 64, %t; mov.u32 %lane, %laneid;
BODY
}
"""
BLOCK = 64


@dataclass(frozen=True)
class Bound:
    """Results are floats of this type. Any two NaNs agree, and numbers may differ by `absolute + relative * size`."""

    type: str
    relative: float = 0
    absolute: float = 0


@dataclass(frozen=True)
class Image:
    """A texture or surface. `extent` has 0 for an axis that it lacks, and `texels` names a table."""

    texels: str
    channel: str
    channels: int
    extent: tuple[int, int, int]
    layered: bool = False
    buffer: bool = False
    surface: bool = False
    linear: bool = False
    normalized: bool = False
    addressing: str = "clamp"


@dataclass(frozen=True)
class Case:
    name: str
    body: str
    tables: tuple[str, ...]
    # Bytes of output for each thread. A surface's texels follow the output of all threads.
    width: int
    blocks: int = 32
    bound: Bound | None = None
    image: Image | None = None


def expand(pattern: str) -> Iterator[str]:
    """Every choice among the alternatives in `<a|b|>`."""
    parts = [part.split("|") if nth % 2 else [part] for nth, part in enumerate(re.split("[<>]", pattern))]
    return ("".join(choice) for choice in itertools.product(*parts))


def size_of(kind: str) -> int:
    """The bytes of the register that holds a type. A predicate is loaded from and stored to four."""
    if kind in ("pred", "tf32", "count") or kind.endswith("16x2"):
        return 4
    return max(2, int(re.sub(r"\D", "", kind)) // 8) if not kind.endswith("x2") else 2


def register(kind: str, number: int) -> str:
    return f"%p{number}" if kind == "pred" else f"%{' hr d'[size_of(kind) // 2]}{number}"


def load(nth: int, kind: str, number: int) -> str:
    """Loads a thread's operand from the `nth` table."""
    size, target = size_of(kind), "%t" if kind == "pred" else register(kind, number)
    text = f"mad.wide.u32 %at, %id, {size}, %in{nth}; ld.global.b{size * 8} {target}, [%at];\n"
    return text + (f"and.b32 %t, %t, 1; setp.ne.u32 %p{number}, %t, 0;\n" if kind == "pred" else "")


def store(results: list[tuple[str, int]]) -> tuple[str, int]:
    """Stores registers, given by type and number, and says how many bytes they take."""
    slot = max(size_of(kind) for kind, _ in results)
    text = f"mad.wide.u32 %at, %id, {slot * len(results)}, %out;\n"
    for nth, (kind, number) in enumerate(results):
        source = "%t" if kind == "pred" else register(kind, number)
        text += f"selp.u32 %t, 1, 0, %p{number}; " if kind == "pred" else ""
        text += f"st.global.b{size_of(kind) * 8} [%at + {nth * slot}], {source};\n"
    return text, slot * len(results)


def snippet(text: str, results: str, operands: str, bound: Bound | None = None, blocks: int = 32) -> Case:
    """Statements in which `$a` to `$d` are the operands and `$x` to `$z` the results, whose types are listed."""
    kinds, body, name = operands.split(), "", text.replace("$", "")
    outputs = list(zip(results.split(), range(4, 7)))
    for letter, (kind, number) in [*zip("abcd", zip(kinds, range(4))), *zip("xyz", outputs)]:
        text = text.replace(f"${letter}", register(kind, number))
        body += load(number, kind, number) if number < 4 else ""
    stores, width = store(outputs)
    tables = tuple(f"{kind}:{nth if len(kinds) > 1 else 'alone'}" for nth, kind in enumerate(kinds))
    return Case(name, f"{body}{text};\n{stores}", tables, width, blocks, bound)
