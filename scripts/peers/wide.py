#!/usr/bin/env python3
"""Time every element type, initializer, tolerance and store beside a plain f32 copy, and how time grows with size.

It needs numpy, zstd and an OpenCL device.
"""
import argparse
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from measure import Command

BYTES = 64 << 20
SIZES = {"u8": 1, "f8e4m3": 1, "f8e5m2": 1, "i16": 2, "f16": 2, "bf16": 2, "i32": 4, "i64": 8, "f64": 8, "f32x3": 16}
COPY = "kernel void k(global const uint4 *x, global uint4 *y) { y[get_global_id(0)] = x[get_global_id(0)]; }"
IMAGE = """[kernel]
opencl = '''kernel void k(read_only image2d_t x, write_only image2d_t y) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imagef(y, at, read_imagef(x, at));
}'''
[images]
x = { type = "f32x4", shape = [2048, 2048], intent = "in", init = { random = [1, 100] } }
y = { type = "f32x4", shape = [2048, 2048], intent = "out", expect = "x[i]" }
[launch]
entry = "k"
global = [2048, 2048]
args = ["x", "y"]
"""


def copying(
    element: str = "f32", init: str = "{ random = [1, 100] }", check: str = 'expect = "x[i]"', size: int = BYTES
) -> str:
    shape = size // SIZES.get(element, 4)
    return f"""[kernel]
opencl = "{COPY}"
[buffers]
x = {{ type = "{element}", shape = {shape}, intent = "in", init = {init} }}
y = {{ type = "{element}", shape = {shape}, intent = "out"{", " if check else ""}{check} }}
[launch]
entry = "k"
global = {size // 16}
local = 64
args = [{{ buffer = "x", cast = true }}, {{ buffer = "y", cast = true }}]
"""


def kinds() -> Iterator[tuple[str, str]]:
    yield "f32", copying()
    yield from ((element, copying(element)) for element in SIZES)
    for init in ("1.5", '"i * 0.5"', '"sin(i)"', "{ repeat = [1, 2, 3] }", "{ normal = [0, 1] }", "{ special = true }",
                 '{ bits = "i" }', '{ file = "x.npy" }', '{ file = "x.npy.zst" }', '{ file = "big-endian.npy" }'):
        yield f"init = {init}", copying(init=init)
    for tolerance in ('"bitwise"', '"apex"', "{ ulp = 1 }", "{ abs = 1e-6, rel = 1e-6 }", '{ abs = "1e-6 * x[i]" }',
                      "{ ftz = true, signed_zero = true }", "{ unordered = true }"):
        yield f"tolerance = {tolerance}", copying(check=f'expect = "x[i]", tolerance = {tolerance}')
    yield "only", copying(check='expect = "x[i]", only = "i % 3 != 0"')
    yield "assert", copying(check='assert = "after.y[i] == x[i]"')
    yield "same_as", copying(check='expect = { same_as = "x" }')
    yield "snapshot", copying(check="")
    yield "image", IMAGE
    yield "every element misses", copying(check='expect = "x[i] + 1"')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["kinds", "growth"])
    parser.add_argument("--kerncase", type=lambda path: Path(path).resolve(), default="target/release/kerncase")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)

        def best(name: str, manifests: list[str], verb: str = "run") -> float:
            project = Path(tempfile.mkdtemp(dir=root))
            (project / "cases").mkdir()
            (project / "kernels").symlink_to(root)
            for number, manifest in enumerate(manifests):
                (project / f"cases/{number}.toml").write_text(manifest)
            Command([args.kerncase, verb], project, root, (0, 1)).seconds()
            Command([args.kerncase, "accept"], project, root).seconds()
            timed = Command([args.kerncase, verb], project, root, (1,) if "misses" in name else (0,))
            return min(timed.seconds() for _ in range(3))

        if args.part == "kinds":
            values = np.random.default_rng().random(BYTES // 4, dtype=np.float32)
            np.save(root / "x.npy", values)
            np.save(root / "big-endian.npy", values.astype(">f4"))
            subprocess.run(["zstd", "-q", root / "x.npy"], check=True)
            plain = 0.0
            for name, manifest in kinds():
                seconds = best(name, [manifest])
                plain = plain or seconds
                print(f"{seconds:7.3f} s {seconds / plain:5.1f}×  {name}", flush=True)
            return
        small, snapshot = copying(size=4096), copying(size=1024, check="")
        for name, verb, few, many in (
            ("4,000 and 40,000 cases", "run", [small] * 4000, [small] * 40000),
            ("400 and 4,000 snapshots", "run", [snapshot] * 400, [snapshot] * 4000),
            ("256 MiB and 2.5 GiB", "run", [copying(size=256 << 20)], [copying(size=2560 << 20)]),
            ("1,000 and 10,000 manifests", "list", [small] * 1000, [small] * 10000),
            ("1,000 and 10,000 manifests", "check", [small] * 1000, [small] * 10000),
        ):
            first, second = best(name, few, verb), best(name, many, verb)
            print(f"{first:7.3f} s {second:7.3f} s {second / first:5.1f}×  {verb}, {name}", flush=True)


if __name__ == "__main__":
    main()
