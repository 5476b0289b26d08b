"""Textures under every sampler, and surfaces."""

import dataclasses
from collections.abc import Iterator

from .model import Bound, Case, Image, expand, load, store

# The extent, whether the last axis counts layers, and the coordinates. %r0 to %r2 are floats, and %r10 on integers.
GEOMETRIES = {
    "1d": ((7, 0, 0), False, "{%rX0}"),
    "2d": ((8, 5, 0), False, "{%rX0, %rX1}"),
    "3d": ((4, 3, 5), False, "{%rX0, %rX1, %rX2, %rX2}"),
    "a1d": ((6, 0, 3), True, "{%r13, %rX0}"),
    "a2d": ((4, 3, 3), True, "{%r13, %rX0, %rX1, %rX1}"),
}
COORDINATES = "".join(
    f"{load(nth, 'f32', nth)}cvt.rmi.s32.f32 %r1{nth}, %r{nth}; add.s32 %r1{nth}, %r1{nth}, 2;\n" for nth in range(3)
)
PROLOGUE = COORDINATES + "rem.u32 %r13, %id, 5;\n"
RESULTS = "{%r4, %r5, %r6, %r7}"


def texture(opcode: str, coordinates: str, image: Image, extra: str = "") -> Case:
    stores, width = store([("b32", 4 + nth) for nth in range(4)])
    coordinates = coordinates.replace("X", "" if opcode.endswith("f32") else "1")
    tables = tuple(f"f32:{-3 - nth}..{2 if image.normalized else 4}" for nth in range(3))
    # Texels are below 2. The manual gives a filter's weights 8 bits, and says nothing of how they are combined.
    bound = Bound("f32", absolute=2**-5) if image.linear and "tld4" not in opcode else None
    body = f"{PROLOGUE}{opcode} {RESULTS}, [%image, {coordinates}]{extra};\n{stores}"
    return Case(f"{opcode} {image}", body, tables, width, 4, bound, image)


def textures() -> Iterator[Case]:
    for geometry, (extent, layered, coordinates) in GEOMETRIES.items():
        for sampler in expand("<clamp|border|wrap|mirror> <nearest|linear> <texels|normalized>"):
            addressing, linear, normalized = sampler.split()[0], "linear" in sampler, "normalized" in sampler
            image = Image("f32:-2..1", "f32", 1, extent, layered, False, False, linear, normalized, addressing)
            yield texture(f"tex.{geometry}.v4.f32.f32", coordinates, image)
            if geometry == "2d":
                yield texture("tld4.g.2d.v4.f32.f32", coordinates, dataclasses.replace(image, channels=2))
            if not linear and not normalized and "1d" not in geometry:
                yield texture(f"tex.{geometry}.v4.f32.s32", coordinates, image)
    extent, _, coordinates = GEOMETRIES["2d"]
    yield texture("tex.level.2d.v4.f32.f32", coordinates, Image("f32:-2..1", "f32", 4, extent), ", 0f00000000")
    for channel in expand("<u8|s8|u16|s16|u32|s32|unorm8|snorm8|unorm16|snorm16|f16|f32>"):
        result = "f32" if channel[0] == "f" or "norm" in channel else channel[0] + "32"
        for channels in (1, 2, 4):
            image = Image("bytes:any", channel, channels, extent, addressing="border")
            yield texture(f"tex.2d.v4.{result}.f32", coordinates, image)
            if "norm" not in channel:
                yield texture(
                    f"tex.1d.v4.{result}.s32", "{%rX0}", Image("bytes:any", channel, channels, (9, 0, 0), buffer=True)
                )
        if "norm" in channel:
            yield texture("tex.2d.v4.f32.f32", coordinates, Image("bytes:any", channel, 4, extent, linear=True))


def surfaces() -> Iterator[Case]:
    tables = tuple(f"f32:{-3 - nth}..4" for nth in range(3))
    for geometry, (extent, layered, coordinates) in GEOMETRIES.items():
        for data, kind, count, channel in (
            ("b8", "b16", 1, "u8"),
            ("v2.b16", "b16", 2, "u16"),
            ("v4.b32", "b32", 4, "u32"),
        ):
            image = Image("bytes:any", channel, count, extent, layered, surface=True)
            values = "{" + ", ".join(f"%{'h' if kind == 'b16' else 'r'}{4 + nth}" for nth in range(count)) + "}"
            place = f"[%image, {coordinates.replace('X', '1')}]"
            prologue = f"{PROLOGUE}mul.lo.s32 %r10, %r10, {count * int(channel[1:]) // 8};\n"
            stores, width = store([(kind, 4 + nth) for nth in range(count)])
            for mode in ("clamp", "zero"):
                opcode = f"suld.b.{geometry}.{data}.{mode}"
                yield Case(opcode, f"{prologue}{opcode} {values}, {place};\n{stores}", tables, width, 2, None, image)
                # All threads store one value, and only some of them, so the image shows where they did.
                opcode, fill = (
                    f"sust.b.{geometry}.{data}.{mode}",
                    "".join(f"mov.b16 %h{n}, {n}; mov.b32 %r{n}, {n}; " for n in range(4, 8)),
                )
                body = f"{prologue}{fill}setp.lt.u32 %p0, %id, 9; @%p0 {opcode} {place}, {values};\n"
                yield Case(opcode, body, tables, 4, 1, None, image)
    stores, width = store([("b32", 4)])
    for opcode in expand("<txq|suq>.<width|height|depth>.b32"):
        image = Image("bytes:any", "u32", 1, (4, 3, 5), surface=opcode.startswith("suq"))
        yield Case(opcode, f"{opcode} %r4, [%image];\n{stores}", (), width, 1, None, image)


def cases() -> Iterator[Case]:
    yield from textures()
    yield from surfaces()
