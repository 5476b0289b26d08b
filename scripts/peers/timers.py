#!/usr/bin/env python3
"""Hold `kerncase bench` against triton.testing.do_bench, and its baseline check against a planted slowdown.

It needs an NVIDIA GPU, Triton and CuPy, and runs in the checkout.
"""
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import cupy
from triton.testing import do_bench

SPIN = """[kernel]
cuda = '''__global__ void spin(unsigned *out, unsigned turns) {
    unsigned x = threadIdx.x;
    for (unsigned turn = 0; turn < turns; turn++) x = x * x + turns;
    out[threadIdx.x] = x | 1;
}'''
[params]
turns = 40000
[buffers]
out = { type = "u32", shape = 32, intent = "out", assert = "after.out[i] % 2 == 1" }
[launch]
entry = "spin"
global = 32
args = ["out", { u32 = "turns" }]
"""


def main() -> int:
    kerncase, misses = str(Path(sys.argv[1]).resolve()), 0
    bench = [kerncase, "bench", "--api", "cuda", "--format", "json", "--budget", "200ms"]
    lines = subprocess.check_output([*bench, "cases/transpose", "-k", "large", "--flush-cache"], text=True)
    source = Path("kernels/transpose.cu").read_text().replace("__global__", 'extern "C" __global__')
    matrix, turned = (cupy.arange(8192 * 8192, dtype=cupy.uint32) for _ in range(2))
    for result in map(json.loads, lines.splitlines()):
        kernel = cupy.RawKernel(source, result["id"].split("entry=")[1].split(",")[0])
        arguments = (matrix, turned, cupy.uint32(8192))
        theirs = 1e6 * do_bench(lambda k=kernel, a=arguments: k((256, 256), (32, 8), a), return_mode="median")
        print(f"{result['id']}: {result['median_ns']:.0f} ns, do_bench {theirs:.0f} ns")
        misses += abs(result["median_ns"] / theirs - 1) > 0.05

    with tempfile.TemporaryDirectory() as project:
        shutil.copytree("kernels", f"{project}/kernels")
        spin = Path(project, "cases/spin.toml")
        spin.parent.mkdir()
        spin.write_text(SPIN)
        shutil.copy("cases/transpose.toml", spin.parent)

        def code(option: str) -> int:
            words = [*bench, option, "-k", "spin", "-k", "entry=padded"]
            return subprocess.run(words, cwd=project, stdout=subprocess.DEVNULL, check=False).returncode

        unchanged = [code("--save")] + [code("--compare") for _ in range(10)]
        spin.write_text(SPIN.replace("40000", "44000"))
        slower = code("--compare")
    print(f"exit codes of a save and ten unchanged runs: {unchanged}; with a tenth more work: {slower}")
    return int(misses > 0 or any(unchanged) or slower != 1)


if __name__ == "__main__":
    sys.exit(main())
