"""Instructions on one thread's own registers. The patterns overshoot, and the assembler picks the real forms."""

import dataclasses
import re
from collections.abc import Iterator

from .model import Bound, Case, expand, snippet

INTEGERS = "<u16|u32|u64|s16|s32|s64>"
FLOATS = "<f16|f16x2|bf16|bf16x2|f32|f64>"
BITS = "<b16|b32|b64>"
ROUNDING = "<|.rn|.rz|.rm|.rp>"
SIGNS = "<u32|s32>"


def table_kind(name: str) -> str:
    """Integers of one size share their tables."""
    if name[0] in "us":
        return "b32" if name.endswith("x2") else "b" + str(max(16, int(name[1:])))
    return name


def forms(pattern: str, result: str, operands: str) -> Iterator[Case]:
    """In the lists of types, `T` is the form's last type, `U` the one before, and `W` twice as wide as `T`."""
    for opcode in expand(pattern):
        words = opcode.split(".")
        named = {"T": words[-1], "U": words[-2], "W": "b64" if "32" in words[-1] else "b32"}
        to, *sources = [table_kind(named.get(kind, kind)) for kind in [result, *operands.split()]]
        # PTX does not say which NaN an operation on doubles gives.
        bound = Bound("f64") if to == "f64" else None
        text = f"{opcode} $x, " + ", ".join(f"${letter}" for letter in "abcd"[: len(sources)])
        yield snippet(text, to, " ".join(sources), bound)


def integers() -> Iterator[Case]:
    yield from forms(f"<add|sub><|.sat>.{INTEGERS}", "T", "T T")
    yield from forms("<add|min|max><|.relu>.<u16x2|s16x2>", "T", "T T")
    yield from forms(f"<mul|mul24>.<lo|hi>.{INTEGERS}", "T", "T T")
    yield from forms(f"<mad|mad24>.<lo|hi><|.sat>.{INTEGERS}", "T", "T T T")
    yield from forms(f"mul.wide.{INTEGERS}", "W", "T T")
    yield from forms(f"mad.wide.{INTEGERS}", "W", "T T W")
    yield from forms(f"<div|rem|min|max|min.relu|max.relu>.{INTEGERS}", "T", "T T")
    yield from forms(f"<abs|neg>.{INTEGERS}", "T", "T")
    yield from forms(f"sad.{INTEGERS}", "T", "T T T")
    yield from forms(f"<dp4a|dp2a.lo|dp2a.hi>.{SIGNS}.{SIGNS}", "T", "T T T")
    for kind in ("u32", "s32", "u64", "s64"):
        one = table_kind(kind)
        for step in expand("<add|addc|sub|subc|mad.lo|mad.hi|madc.lo|madc.hi><|.cc>"):
            middle = f"{step}.{kind} $x, $a, $b" + (", $c" if "mad" in step else "")
            for text in expand(f"<add|sub>.cc.{kind} $y, $c, $d; {middle}; <addc|subc>.{kind} $y, 0, 0"):
                yield snippet(text, f"{one} {one}", f"{one} " * 4)


def bits() -> Iterator[Case]:
    yield from forms("<and|or|xor>.<pred|b16|b32|b64>", "T", "T T")
    yield from forms("<not|cnot|brev>.<pred|b16|b32|b64>", "T", "T")
    yield from forms("<popc|clz|bfind|bfind.shiftamt>.<b32|b64|u32|u64|s32|s64>", "b32", "T")
    yield from forms(f"shl.{BITS}", "T", "T count")
    yield from forms("shr.<b16|b32|b64|u16|u32|u64|s16|s32|s64>", "T", "T count")
    yield from forms("shf.<l|r>.<clamp|wrap>.b32", "T", "T T count")
    yield from forms(f"bfe.{INTEGERS}", "T", "T count count")
    yield from forms(f"bfi.{BITS}", "T", "T T count count")
    yield from forms("bmsk.<clamp|wrap>.b32", "T", "count count")
    yield from forms(f"szext.<clamp|wrap>.{SIGNS}", "T", "T count")
    yield from forms("prmt.b32<|.f4e|.b4e|.rc8|.ecl|.ecr|.rc16>", "b32", "b32 b32 b32")
    yield snippet(
        "and.b32 $b, $b, 31; rem.u32 $c, $c, 15; sub.s32 $c, $c, 7; fns.b32 $x, $a, $b, $c", "b32", "b32 " * 3
    )
    for table in (0x00, 0x1E, 0x80, 0x96, 0xCA, 0xE8, 0xFE):
        yield snippet(f"lop3.b32 $x, $a, $b, $c, {table}", "b32", "b32 b32 b32")
        for name in ("and", "or"):
            yield snippet(f"lop3.{name}.b32 $x|$y, $a, $b, $c, {table}, $d", "b32 pred", "b32 b32 b32 pred")
    yield snippet("mov.b32 $x, {$a, $b}", "b32", "b16 b16")
    yield snippet("mov.b64 $x, {$a, $b}", "b64", "b32 b32")
    yield snippet("mov.b64 $x, {$a, $b, $c, $d}", "b64", "b16 b16 b16 b16")
    yield snippet("mov.b32 {$x, $y}, $a", "b16 b16", "b32")
    yield snippet("mov.b64 {$x, $y}, $a", "b32 b32", "b64")
    yield snippet("mov.b64 {$x, _, $y, $z}, $a", "b16 b16 b16", "b64")


def floats() -> Iterator[Case]:
    yield from forms(f"<add|sub|mul|div>{ROUNDING}<|.ftz><|.sat>.{FLOATS}", "T", "T T")
    # ptxas also takes directed rounding of bf16 and `.ftz` of f64 here. The manual has neither.
    yield from forms(f"<fma|mad>{ROUNDING}<|.ftz><|.sat>.<f32|f64>", "T", "T T T")
    yield from forms("fma.rn<|.ftz><|.sat|.relu>.<f16|f16x2|bf16|bf16x2>", "T", "T T T")
    yield from forms(f"<rcp|sqrt>{ROUNDING}<.f32|.ftz.f32|.f64>", "T", "T")
    yield from forms(f"<min|max><|.ftz><|.NaN><|.xorsign.abs>.{FLOATS}", "T", "T T")
    yield from forms(f"<abs|neg><|.ftz>.{FLOATS}", "T", "T")
    yield from forms(f"copysign.{FLOATS}", "T", "T T")
    yield from forms(f"testp.<finite|infinite|number|notanumber|normal|subnormal>.{FLOATS}", "pred", "T")


def approximate() -> Iterator[Case]:
    """The bounds are those of the PTX manual, with half a step more for the engine's own rounding."""
    tiny = {"f32": 2.0**-148, "f16": 2.0**-24, "bf16": 2.0**-126, "f64": 0.0}
    for pattern, operands, relative, absolute in [
        ("<rcp|sqrt|rsqrt|ex2>.approx<|.ftz>.f32", "T", 2**-21.6, 0),
        ("div.<approx|full><|.ftz>.f32", "T T", 2**-21.6, 0),
        ("lg2.approx<|.ftz>.f32", "T", 2**-21.6, 2**-22),
        ("<sin|cos>.approx<|.ftz>.f32", "T", 0, 2**-20.5),
        ("tanh.approx.f32", "T", 2**-11, 0),
        ("<ex2|tanh>.approx.<f16|f16x2>", "T", 2**-9.9, 0),
        ("<ex2.approx.ftz|tanh.approx>.<bf16|bf16x2>", "T", 2**-6.9, 0),
        ("<rcp|rsqrt>.approx.ftz.f64", "T", 2**-19, 0),
        ("rsqrt.approx.f64", "T", 2**-51, 0),
    ]:
        for case in forms(pattern, "T", operands):
            element = case.tables[0].split(":")[0].removesuffix("x2")
            tables = ("f32:-9..1",) if case.name[:3] in ("sin", "cos") else case.tables
            bound = Bound(element, relative, absolute + tiny[element])
            yield dataclasses.replace(case, tables=tables, bound=bound, blocks=16)


def comparisons() -> Iterator[Case]:
    tests = "<eq|ne|lt|le|gt|ge|lo|ls|hi|hs|equ|neu|ltu|leu|gtu|geu|num|nan>"
    kinds = "<b16|b32|b64|u16|u32|u64|s16|s32|s64|f16|f16x2|bf16|bf16x2|f32|f64>"
    for opcode in [*expand(f"setp.{tests}<|.ftz>.{kinds}"), *expand(f"setp.<lt|neu>.<and|or|xor>.{kinds}")]:
        kind, third = table_kind(opcode.split(".")[-1]), ", !$c" if opcode.split(".")[2] in ("and", "or", "xor") else ""
        results = "$x" if kind in ("f16", "bf16") else "$x|$y"
        yield snippet(f"{opcode} {results}, $a, $b{third}", "pred " * results.count("$"), f"{kind} {kind} pred")
    results = "<u16|s16|u32|s32|f16|f16x2|bf16|bf16x2|f32>"
    yield from forms(f"set.<le|gtu><|.ftz>.{results}.{kinds}", "U", "T T")
    yield from forms(f"set.eq.<and|xor>.{results}.<s32|f16x2|f32>", "U", "T T pred")
    yield from forms(f"selp.{kinds}", "T", "T T pred")
    yield from forms(f"slct<|.ftz>.{kinds}.<s32|f32>", "U", "U U T")


def conversions() -> Iterator[Case]:
    kinds = "<u8|u16|u32|u64|s8|s16|s32|s64|f16|bf16|f32|f64>"
    yield from forms(f"cvt<|.rn|.rz|.rm|.rp|.rni|.rzi|.rmi|.rpi><|.ftz><|.sat>.{kinds}.{kinds}", "U", "T")
    yield from forms("cvt.<rn|rz|rna><.relu|.satfinite|.relu.satfinite>.<f16|bf16|tf32>.f32", "U", "T")
    yield from forms("cvt.<rn|rz|rna>.tf32.f32", "U", "T")
    yield from forms("cvt.<rn|rz><|.relu><|.satfinite>.<f16x2|bf16x2|e4m3x2|e5m2x2>.f32", "U", "T T")
    yield from forms("cvt.rn<|.relu><|.satfinite>.<f16x2|e4m3x2|e5m2x2>.<f16x2|e4m3x2|e5m2x2>", "U", "T")
    yield from forms("cvt.pack.sat.<u16|s16>.s32", "T", "T T")
    yield from forms("cvt.pack.sat.<u8|s8|u4|s4|u2|s2>.s32.b32", "T", "T T T")
    # Registers that are wider than their types.
    for opcode in expand("cvt.<u8|s8|u16|s16|u32|s32>.<u8|s8|s16|u32|s32>"):
        yield snippet(f"{opcode} $x, $a /* wide */", "b64", "b64")
    for opcode in expand("cvt.rzi.<u8|s8|s16>.f32"):
        yield snippet(f"{opcode} $x, $a /* wide */", "b32", "f32")


def video() -> Iterator[Case]:
    types = "<u32.u32.u32|s32.s32.s32|u32.s32.u32|s32.u32.s32>"
    shifts = "<vshl|vshr>.<u32.u32|s32.s32|u32.s32>.u32<|.sat>.<clamp|wrap>"
    tests = "<u32.u32|s32.s32|s32.u32>.<lt|eq|ge>"
    patterns = [
        f"{head}<|.add> $x, <$a, $b|$a.b1, $b.h1>, $c"
        for head in (f"<vadd|vsub|vabsdiff|vmin|vmax>.{types}<|.sat>", shifts, f"vset.{tests}")
    ]
    patterns += [
        pattern.split("<|.add")[0] + " <$x, $a.h0, $b.b3|$x, $a, $b|$x.b2, $a.b0, $b.b1, $c>" for pattern in patterns
    ]
    patterns.append(f"vmad.{types}<|.po> $x, <$a, $b, $c|-$a.h1, $b.b0, $c|$a.b2, $b.h0, -$c>")
    patterns.append("<vmin|vmax>.<u32.u32.u32|s32.s32.s32><|.sat><.min|.max> $x, <$a, $b|$a.b1, $b.h1>, $c")
    for lanes, selected in ((2, "$x.h1, $a.h02, $b.h13"), (4, "$x.b310, $a.b7025, $b.b1634")):
        for head in (f"<vadd|vsub|vavrg|vabsdiff|vmin|vmax>{lanes}.{types}<|.sat|.add>", f"vset{lanes}.{tests}<|.add>"):
            patterns.append(f"{head} <$x, $a, $b|{selected}>, $c")
    for text in (text for pattern in patterns for text in expand(pattern)):
        # The engine refuses the saturating forms in which the GPU departs from the manual.
        if not re.match(r"(vadd|vabsdiff)\.u32.*sat|v[a-z]+\..*sat.*\$x\.b", text):
            yield snippet(text, "b32", "b32 b32 b32", blocks=16)


def cases() -> Iterator[Case]:
    for family in (integers, bits, floats, approximate, comparisons, conversions, video):
        yield from family()
