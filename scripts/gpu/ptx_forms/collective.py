"""Instructions that involve memory or other threads: loads, atomics, barriers, warp operations and tensor cores."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

from .model import Bound, Case, expand, load, size_of, snippet, store
from .scalar import table_kind

# Gives each thread 16 bytes of shared memory at %r9.
CELL = ".shared .align 16 .b8 cells[1024]; mov.u32 %r9, cells; mov.u32 %t, %tid.x; mad.lo.u32 %r9, %t, 16, %r9;"


def vector(first: int, count: int, prefix: str = "%r") -> str:
    return "{" + ", ".join(f"{prefix}{first + nth}" for nth in range(count)) + "}"


def loads() -> Iterator[Case]:
    fill = CELL + " st.shared.v2.b64 [%r9], {$a, $b};"
    for kind in expand("<u8|s8|u16|s16|u32|s32|b64>"):
        yield snippet(f"{fill} ld.shared.{kind} $x, [%r9 + 8]", "b64", "b64 b64")
        yield snippet(f"{fill} st.shared.{kind} [%r9], $c; ld.shared.b64 $x, [%r9]", "b64", "b64 b64 b64")
    for kind in expand("<u8|s8|s16|b32>"):
        yield snippet(f"{fill} ld.shared.v4.{kind} {{$x, $y, %r8, $z}}, [%r9]", "b32 b32 b32", "b64 b64")
        yield snippet(
            f"{fill} st.shared.v2.{kind} [%r9], {{$c, $d}}; ld.shared.b64 $x, [%r9]", "b64", "b64 b64 b32 b32"
        )
    for size, read in ((16, 16), (16, 5), (8, 0), (4, 3)):
        copy = f"cp.async.ca.shared.global [%r9], [%d9], {size}, {read}; cp.async.wait_all;"
        text = f"{fill} mad.wide.u32 %d9, %id, 16, %in0; {copy} ld.shared.v2.b64 {{$x, $y}}, [%r9]"
        yield snippet(text, "b64 b64", "b64 b64", blocks=4)


def atomics() -> Iterator[Case]:
    """Each thread has a cell of its own, so the order of threads does not matter."""
    kinds = "<b16|b32|b64|u32|u64|s32|s64|f32|f64|noftz.f16|noftz.f16x2|noftz.bf16|noftz.bf16x2>"
    for space, verb, operation in [
        (space, verb, operation)
        for space in ("global", "shared")
        for verb in ("atom", "red")
        for operation in expand(f"<add|and|or|xor|min|max|inc|dec|exch|cas>.{kinds}")
    ]:
        kind = table_kind(operation.split(".")[-1])
        size, cell = size_of(kind), "%d9" if space == "global" else "%r9"
        text = f"mad.wide.u32 %d9, %id, {2 * size}, %out;" if space == "global" else CELL
        text += f" st.{space}.b{size * 8} [{cell}], $a; mov.b{size * 8} $y, 0; {verb}.{space}.{operation} "
        text += ("$y, " if verb == "atom" else "") + f"[{cell}], $b" + (", $c" if "cas" in operation else "")
        text += f"; ld.volatile.{space}.b{size * 8} $x, [{cell}]"
        yield snippet(text, f"{kind} {kind}", f"{kind} " * 3, Bound("f64") if kind == "f64" else None, blocks=16)
    for operation in ("exch.b128 q0, [%d9], q2", "cas.b128 q0, [%d9], q1, q2"):
        text = ".reg .b128 q<3>; mov.b128 q0, {$a, $b}; mov.b128 q1, {$a, $c}; mov.b128 q2, {$d, $c}; "
        text += f"mad.wide.u32 %d9, %id, 16, %out; st.global.b128 [%d9], q0; atom.global.{operation}; "
        text += "mov.b128 {%d7, %d8}, q0; ld.volatile.global.v2.b64 {$x, $y}, [%d9]; "
        yield snippet(text + "sub.s64 $x, $x, %d7; xor.b64 $y, $y, %d8", "b64 b64", "b64 " * 4, blocks=16)
    for operation in expand("<add|min|max><.v2.f32|.noftz.v2.f16x2|.noftz.v2.bf16x2>"):
        kind = operation.split(".")[-1]
        text = "mad.wide.u32 %d9, %id, 8, %out; st.global.v2.b32 [%d9], {$a, $c}; "
        text += f"red.global.{operation} [%d9], {{$b, $d}}; ld.volatile.global.v2.b32 {{$x, $y}}, [%d9]"
        yield snippet(text, f"{kind} {kind}", f"{kind} " * 4, blocks=16)


def warps() -> Iterator[Case]:
    whole, thirds = "mov.b32 %r9, -1;", "rem.u32 %t, %lane, 3; shl.b32 %r9, 0x49249249, %t;"
    for mode in ("up", "down", "bfly", "idx"):
        yield snippet(f"shfl.sync.{mode}.b32 $x|$y, $a, $b, $c, -1", "b32 pred", "b32 count b32")
    for mask in (whole, thirds):
        # Whole warps agree now and then.
        few = f"{mask} shr.u32 %t, %id, 5; and.b32 %t, %t, 3; and.b32 $a, $a, %t; setp.eq.u32 %p7, $a, 0;"
        for text in expand("vote.sync.<all|any|uni>.pred $x, <|!>%p7, %r9"):
            yield snippet(f"{few} {text}", "pred", "b32")
        yield snippet(f"{few} vote.sync.ballot.b32 $x, %p7, %r9", "b32", "b32")
        for size, value in (("b32", "$a"), ("b64", "%d9")):
            wide = f"{few} mov.b64 %d9, {{7, $a}};"
            yield snippet(f"{wide} match.any.sync.{size} $x, {value}, %r9", "b32", "b32")
            yield snippet(f"{wide} match.all.sync.{size} $x|$y, {value}, %r9", "b32 pred", "b32")
        for opcode in expand("redux.sync.<add|min|max|and|or|xor>.<u32|s32|b32>"):
            yield snippet(f"{mask} {opcode} $x, $a, %r9", "b32", "b32")
        yield snippet(f"{mask} elect.sync $x|$y, %r9", "b32 pred", "b32")
    for name in expand("%<lanemask_eq|lanemask_lt|lanemask_le|lanemask_gt|lanemask_ge|ntid.x|ntid.z|tid.y>"):
        yield snippet(f"mov.u32 $x, {name}", "b32", "b32")
    for text in expand("bar.red.<popc.u32|and.pred|or.pred> $x, <0|1, 64>, <|!>$a"):
        yield snippet(text, "b32" if "popc" in text else "pred", "pred")


def matrix_moves() -> Iterator[Case]:
    fill = "mad.wide.u32 %at, %id, 16, %in0; ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%at]; "
    fill += CELL + " st.shared.v4.b32 [%r9], {%r3, %r2, %r1, %r0}; bar.sync 0; xor.b32 %r8, %r9, 80;\n"
    stores, width = store([("b32", nth) for nth in range(4)])
    for count in (1, 2, 4):
        for shape in expand(f".sync.aligned.m8n8.x{count}<|.trans>.shared.b16"):
            text = f"ldmatrix{shape} {vector(0, count)}, [%r8];"
            yield Case(text, f"{fill}{text}\n{stores}", ("bytes:any",), width, blocks=1)
            text = f"stmatrix{shape} [%r8], {vector(0, count)};"
            back = f"bar.sync 0; ld.shared.v4.b32 {vector(0, 4)}, [%r9];"
            yield Case(text, f"{fill}{text} {back}\n{stores}", ("bytes:any",), width, blocks=1)
    yield snippet("movmatrix.sync.aligned.m8n8.trans.b16 $x, $a", "b32", "b32", blocks=1)


def bits_of(kind: str) -> int:
    return 8 if kind.startswith("e") else int(re.sub(r"\D", "", kind))


def matrix_table(kind: str) -> str:
    return "b32:matrix" if kind[0] in "su" or kind == "b1" else f"{kind}:matrix"


def fragments(shape: str, kinds: list[str], copies: int) -> list[tuple[str, int]]:
    """The register type and count of A, B, C and D."""
    m, n, k = map(int, re.findall(r"\d+", shape))
    sizes = zip((m * k, k * n, m * n, m * n), map(bits_of, kinds))
    return [("b64" if bits == 64 else "b32", copies * size * bits // 32 // max(32, bits)) for size, bits in sizes]


def registers(parts: list[tuple[str, int]]) -> list[str]:
    return [vector(10 * nth, count, "%d" if kind == "b64" else "%r") for nth, (kind, count) in enumerate(parts)]


TYPES = [
    *expand("<f16|f32>.f16.f16.<f16|f32>"),
    *expand("f32.<bf16.bf16|tf32.tf32|e4m3.e4m3|e5m2.e4m3|e4m3.e5m2>.f32"),
    *expand("s32.<s8.s8|u8.s8|u8.u8|s4.s4|s4.u4|u4.u4|b1.b1>.s32"),
    "f16.e4m3.e4m3.f16",
    "f64.f64.f64.f64",
]


def product(
    opcode: str, parts: list[tuple[str, int]], tables: tuple[str, ...], bound: Bound | None, rest: str = ""
) -> Case:
    """Loads the registers of A, B and C, and stores those of D. A fourth table goes to %r39."""
    body = load(3, "b32", 39) if len(tables) > 3 else ""
    *sources, result = registers(parts)
    for nth, (kind, _) in enumerate(parts[:3]):
        body += f"mad.wide.u32 %at, %id, 64, %in{nth};\n"
        for index, name in enumerate(sources[nth][1:-1].split(", ")):
            body += f"ld.global.{kind} {name}, [%at + {index * size_of(kind)}];\n"
    stores, width = store([(parts[3][0], 30 + nth) for nth in range(parts[3][1])])
    return Case(
        opcode + rest, f"{body}{opcode} {result}, {', '.join(sources)}{rest};\n{stores}", tables, width, 4, bound
    )


def sparse_mma() -> Iterator[Case]:
    for form, types in itertools.product(expand("<sp|sp::ordered_metadata>.sync.aligned.m16n8k<8|16|32|64>"), TYPES):
        d, a, b, c = types.split(".")
        (kind, count), *others = fragments(form, [a, b, c, d], 1)
        if 4 <= count <= 8 and 8 <= bits_of(a) <= 32 and a[0] != "e":
            tables = (*map(matrix_table, (a, b, c)), "tf32:sparse" if a == "tf32" else "b32:sparse")
            # ptxas takes selectors that the GPU then refuses.
            for selector in range((8 if bits_of(a) == 8 else 16) // count):
                yield product(
                    f"mma.{form}.row.col.{types}", [(kind, count // 2), *others], tables, None, f", %r39, {selector}"
                )


def mma() -> Iterator[Case]:
    for form in expand("<m8n8|m16n8>k<4|8|16|32|64|128|256>.<row.col|col.row|row.row|col.col><|.satfinite>"):
        for types in TYPES:
            d, a, b, c = types.split(".")
            by_quad_pairs = form.startswith("m8n8k4") and a == "f16"
            parts = fragments(form, [a, b, c, d], 4 if by_quad_pairs else 1)
            if not all(0 < count <= 8 for _, count in parts) or not (by_quad_pairs or "row.col" in form):
                continue
            for opcode in expand(f"mma.sync.aligned.{form}.{types}" + ("<.and|.xor>.popc" if a == "b1" else "")):
                # The GPU emulates the old form on halves, in an order that the engine follows to the last bit but one.
                bound = Bound(d, 2**-9.9, 2**-24) if by_quad_pairs and d == "f16" else Bound(d) if d == "f64" else None
                yield product(opcode, parts, tuple(map(matrix_table, (a, b, c))), bound)


def wmma() -> Iterator[Case]:
    """A fragment's layout is not defined, so each case loads, multiplies and stores."""
    shapes = "<m16n16k16|m32n8k16|m8n32k16|m16n16k8|m8n8k4|m8n8k32|m8n8k128>"
    for form in expand(f"{shapes} <row col row|col row col|row row col|col col row>"):
        shape, *layouts = form.split()
        for types in TYPES:
            d, a, b, c = types.split(".")
            parts = fragments(shape, [a, b, c, d], 1)
            if a == "f16":
                parts[:2] = [("b32", 8)] * 2
            if a != b or a[0] == "e" or not all(0 < count <= 8 for _, count in parts):
                continue
            names, body = registers(parts), "shr.u32 %t, %id, 5;\n"
            for nth, (role, kind) in enumerate(zip("abc", (a, b, c))):
                stride = ", 32" if bits_of(kind) == 8 else ""
                body += f"mad.wide.u32 %at, %t, 2048, %in{nth}; "
                body += (
                    f"wmma.load.{role}.sync.aligned.{layouts[nth]}.{shape}.global.{kind} {names[nth]}, [%at]{stride};\n"
                )
            opcode = (
                "wmma.mma" + (".xor.popc" if a == "b1" else "") + f".sync.aligned.{layouts[0]}.{layouts[1]}.{shape}."
            )
            opcode += f"{d}.{c}" if a == "f16" else types
            body += f"{opcode} {names[3]}, {', '.join(names[:3])};\nmad.wide.u32 %at, %t, 1024, %out; "
            body += f"wmma.store.d.sync.aligned.{layouts[0]}.{shape}.global.{d} [%at], {names[3]};\n"
            yield Case(opcode, body, tuple(map(matrix_table, (a, b, c))), 32, 4, Bound(d) if d == "f64" else None)
    # Kernels do rely on where the elements of a square accumulator are.
    for kind, count in (("f32", 8), ("f16", 4)):
        stores, width = store([("b32", nth) for nth in range(count)])
        text = f"wmma.load.c.sync.aligned.row.m16n16k16.global.{kind} {vector(0, count)}, [%in0];"
        yield Case(text, f"{text}\n{stores}", ("bytes:any",), width, blocks=1)


def cases() -> Iterator[Case]:
    for family in (loads, atomics, warps, matrix_moves, mma, sparse_mma, wmma):
        yield from family()
