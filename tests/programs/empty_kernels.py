"""Makes every kernel in the given files return at once, so that a case that checks anything must fail."""

import re
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

# The instruction EXIT, from sm_70 to sm_90.
EXIT = struct.pack("<QQ", 0x794D, 0x000FEA0003800000)


def empty_cubin(cubin: bytes) -> bytes:
    (table,) = struct.unpack_from("<Q", cubin, 0x28)
    count, names = struct.unpack_from("<HH", cubin, 0x3C)
    sections = [struct.unpack_from("<I20xQ", cubin, table + 64 * index) for index in range(count)]
    emptied = bytearray(cubin)
    for name, start in sections:
        if cubin.startswith(b".text.", sections[names][1] + name):
            emptied[start : start + len(EXIT)] = EXIT
    return bytes(emptied)


def hopper_cubin(fatbin: Path) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["cuobjdump", "-xelf", "all", fatbin.resolve()], cwd=folder, check=True, capture_output=True)
        return next(Path(folder).glob("*sm_90*")).read_bytes()


for path in map(Path, sys.argv[1:]):
    if path.suffix == ".fatbin":
        # The driver tells a module's kind from its contents.
        path.write_bytes(empty_cubin(hopper_cubin(path)))
    elif path.suffix == ".cubin":
        path.write_bytes(empty_cubin(path.read_bytes()))
    elif path.suffix == ".ptx":
        path.write_text(re.sub(r"(\.entry[^{]*\{)", r"\1 ret;", path.read_text()))
    elif path.suffix == ".cl":
        path.write_text(re.sub(r"(\bvoid\s+\w+\s*\([^{;#]*\)\s*\{)", r"\1 return;", path.read_text()))
