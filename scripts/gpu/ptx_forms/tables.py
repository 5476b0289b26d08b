"""Tables of operands, made from their names alone: every pair of edge values first, and then random ones."""

import functools
import random

from .model import size_of

LENGTH = 2048
# Bits of exponent and of fraction.
FLOATS = {
    "f64": (11, 52),
    "f32": (8, 23),
    "tf32": (8, 23),
    "f16": (5, 10),
    "bf16": (8, 7),
    "e4m3": (4, 3),
    "e5m2": (5, 2),
}
# Exponents at which some format or integer type ends.
ENDS = [
    -1074,
    -1022,
    -149,
    -133,
    -127,
    -126,
    -25,
    -24,
    -17,
    -15,
    -14,
    -10,
    -7,
    -1,
    0,
    7,
    8,
    15,
    16,
    23,
    31,
    32,
    52,
    63,
    64,
    127,
]


def compose(kind: str, sign: int, exponent: int, fraction: int) -> int:
    """A finite float. An exponent that is too small gives a subnormal number."""
    exponent_bits, fraction_bits = FLOATS[kind]
    biased = min(exponent + (1 << exponent_bits - 1) - 1, (1 << exponent_bits) - 2)
    magnitude = biased << fraction_bits | fraction if biased > 0 else (1 << fraction_bits | fraction) >> 1 - biased
    return sign << exponent_bits + fraction_bits | magnitude


def edges(kind: str) -> list[int]:
    if kind == "count":
        return [
            0,
            1,
            2,
            3,
            4,
            7,
            8,
            9,
            15,
            16,
            17,
            24,
            31,
            32,
            33,
            40,
            63,
            64,
            65,
            255,
            256,
            257,
            1 << 31,
            (1 << 32) - 1,
        ]
    if kind not in FLOATS:
        top = 1 << size_of(kind) * 8 - 1
        values = [0, 1, 2, 3, 7, 31, 32, 127, 128, 255, 256, 0x7FFF, 1 << 23, top - 1, top, top + 1, top // 3 * 2]
        return [value % (2 * top) for value in [*values, -1, -2, -7, -128, -129, -0x8000, 0x123456789ABCDEF0]]
    exponent_bits, fraction_bits = FLOATS[kind]
    least, sign = 1 << fraction_bits, 1 << exponent_bits + fraction_bits
    one, infinity = compose(kind, 0, 0, 0), sign - least
    both = [0, 1, least - 1, least, one, infinity - 1, infinity]
    positive = [least + 1, one - 1, one - 2, one + 1, one - least, one + least, one + least * 3 // 2, infinity + 1]
    return [*both, *(sign | value for value in both), *positive, sign - 1, sign | infinity | least // 2]


def draw(kind: str, dice: random.Random, shared: random.Random) -> int:
    """`shared` rolls alike for all operands of a thread, so that their sizes often match."""
    bits, style = size_of(kind) * 8, shared.randrange(4)
    if kind == "count":
        return dice.randrange(70)
    if kind not in FLOATS:
        value = dice.getrandbits(bits) >> (dice.randrange(bits) if style > 1 else 0)
        if style == 3:
            # Few bits make ties when the number is rounded to a float.
            value = (1 | 1 << dice.choice([8, 11, 24, 53]) | dice.getrandbits(2)) << dice.randrange(12)
        return value * dice.choice([1, 1, -1]) % (1 << bits)
    fraction_bits = FLOATS[kind][1]
    if style == 0:
        return dice.getrandbits(sum(FLOATS[kind]) + 1)
    cut = dice.choice([0, dice.randrange(fraction_bits), *(max(0, fraction_bits - kept) for kept in (3, 4, 8, 11, 24))])
    fraction = ((dice.getrandbits(fraction_bits) >> cut << cut) + dice.choice([0, 0, 1, -1])) % (1 << fraction_bits)
    exponent = shared.choice(ENDS) - dice.randrange(2) if style == 1 else dice.randrange(-6, 7)
    return compose(kind, dice.getrandbits(1), exponent, fraction)


def operands(kind: str, position: str) -> list[int]:
    element = kind.removesuffix("x2")
    if element != kind:
        low, shift = operands(element, position), size_of(kind) * 4
        return [value % (1 << shift) | low[nth * 5 % LENGTH] % (1 << shift) << shift for nth, value in enumerate(low)]
    known, dice = edges(kind), random.Random(f"{kind}:{position}")
    count = len(known)
    if position == "alone":
        values = known
    else:
        first, second = [(1, 0), (0, 1), (1, 7), (5, 1)][int(position)]
        values = [known[(nth // count * first + nth % count * second) % count] for nth in range(count * count)]
    return values + [draw(kind, dice, random.Random(nth)) for nth in range(len(values), LENGTH)]


def moderate(kind: str, dice: random.Random, lowest: int, highest: int) -> int:
    return compose(kind, dice.getrandbits(1), dice.randrange(lowest, highest), dice.getrandbits(FLOATS[kind][1]))


def matrix_elements(kind: str, dice: random.Random) -> bytes:
    """Enough for any fragment of eight warps. Later warps get ever wilder numbers."""
    if kind not in FLOATS:
        return dice.randbytes(8 * 2048)
    size = (sum(FLOATS[kind]) + 1) // 8
    values = []
    for lowest, highest in [(-2, 2), (-4, 3), (-8, 6), (-20, -10), (-3, 1), (-1, 9), (-75, -60), (-3, 3)]:
        values += [moderate(kind, dice, lowest, highest) for _ in range(2048 // size)]
    for nth in range(len(values) - 2048 // size, len(values), 37):
        values[nth] = dice.choice(edges(kind)) % (1 << size * 8)
    return b"".join(value.to_bytes(size, "little") for value in values)


@functools.cache
def table(name: str) -> bytes:
    """`f32:1` holds second operands, `f32:alone` only ones, `f32:matrix` matrices, and `f32:-2..3` floats with such
    exponents. `bytes:any` is random."""
    kind, use = name.split(":")
    dice = random.Random(name)
    if kind == "bytes":
        return dice.randbytes(4096)
    if use == "sparse":
        # Each half of a byte picks two of four elements, or one of two in tf32.
        picks = [4, 14] if kind == "tf32" else [4, 8, 9, 12, 13, 14]
        return bytes(dice.choice(picks) * 16 + dice.choice(picks) for _ in range(1024))
    if use == "matrix":
        return matrix_elements(kind, dice)
    if ".." in use:
        lowest, highest = map(int, use.split(".."))
        values = [moderate(kind, dice, lowest, highest) for _ in range(1024)]
    else:
        values = operands("b32" if kind == "pred" else kind, use)
    return b"".join(value.to_bytes(size_of(kind), "little") for value in values)
