#!/usr/bin/env python3
"""Proves the PTX engine by difference: runs every instruction form on an H100, for the engine's tests to replay.

    ptx-difference.py list                      the forms that ptxas accepts; needs no GPU
    ptx-difference.py record RESULTS            runs them; needs ptxas on the PATH and an sm_90 GPU
    ptx-difference.py bundle RESULTS FILE       writes what the tests read; needs the packages xxhash and zstandard

`bundle --compact RESULTS tests/ptx/h100.json.zst` renews the set that `cargo test` replays, which has half the operands
and only digests of exact results. To replay a full bundle, and see which operands differ:

    KERNCASE_PTX_BUNDLE=FILE cargo test --lib ptx::tests::difference
"""

import argparse
import base64
import dataclasses
import json
import lzma
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ptx_forms import collective, images, scalar
from ptx_forms.gpu import Gpu, assemble
from ptx_forms.model import BLOCK, HEADER, KERNEL, Case
from ptx_forms.tables import LENGTH, table

BATCH = 200
# How many files each command takes.
FILES = {"list": 0, "record": 1, "bundle": 2}


def candidates() -> list[Case]:
    return list({case.name: case for family in (scalar, collective, images) for case in family.cases()}.values())


def assembled() -> list[tuple[list[Case], bytes]]:
    cases = candidates()
    with ThreadPoolExecutor() as pool:
        return list(pool.map(assemble, [cases[start : start + BATCH] for start in range(0, len(cases), BATCH)]))


def record(path: Path) -> int:
    """Writes a line of JSON with each case's name and length, and then all their outputs."""
    batches, gpu, outputs = assembled(), Gpu(), {}
    for cases, cubin in batches:
        module = gpu.make("cuModuleLoadData", cubin)
        for nth, case in enumerate(cases):
            try:
                outputs[case.name] = gpu.run(module, nth, case)
            except RuntimeError as error:
                print(f"{case.name}: {error}", file=sys.stderr)
    index = json.dumps({name: len(output) for name, output in outputs.items()})
    path.write_bytes(lzma.compress(b"".join([index.encode(), b"\n", *outputs.values()]), preset=1))
    total = sum(len(cases) for cases, _ in batches)
    print(f"recorded {len(outputs)} of {total} forms")
    return int(len(outputs) < total)


def recorded(path: Path) -> dict[str, bytes]:
    index, data = lzma.decompress(path.read_bytes()).split(b"\n", 1)
    outputs, start = {}, 0
    for name, length in json.loads(index).items():
        outputs[name], start = data[start : start + length], start + length
    return outputs


def without_nans(output: bytes) -> bytes:
    """Gives every NaN among doubles the same bits."""
    words = [output[at : at + 8] for at in range(0, len(output), 8)]
    return b"".join(b"\xff" * 8 if int.from_bytes(it, "little") % (1 << 63) > 0x7FF << 52 else it for it in words)


def expectation(case: Case, output: bytes, compact: bool) -> dict[str, object]:
    import xxhash

    if not compact:
        return {"output": base64.b64encode(output).decode()}
    is_exact = not case.bound or case.bound.relative == case.bound.absolute == 0
    blocks = min(case.blocks, LENGTH // 2 // BLOCK if is_exact else 1 if case.image else 4)
    if case.image and case.image.surface:
        blocks = case.blocks
    output = output[: len(output) * blocks // case.blocks]
    if not is_exact:
        return {"blocks": blocks, "output": base64.b64encode(output).decode()}
    return {"blocks": blocks, "digest": xxhash.xxh3_64_intdigest(without_nans(output) if case.bound else output)}


def bundle(results: Path, path: Path, compact: bool) -> None:
    import zstandard

    outputs = recorded(results)
    cases = [case for case in candidates() if case.name in outputs]
    names = {name for case in cases for name in (*case.tables, *([case.image.texels] if case.image else []))}
    tables = {name: table(name) for name in sorted(names)}
    if compact:
        tables |= {name: data[: len(data) // 2] for name, data in tables.items() if name[-2] == ":" or "alone" in name}
    document = {
        "kernel": HEADER + KERNEL,
        "block": BLOCK,
        "tables": {name: base64.b64encode(data).decode() for name, data in tables.items()},
        "cases": [dataclasses.asdict(case) | expectation(case, outputs[case.name], compact) for case in cases],
    }
    path.write_bytes(zstandard.compress(json.dumps(document).encode(), 19 if compact else 1))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=FILES)
    parser.add_argument("--compact", action="store_true")
    parser.add_argument("files", nargs="*", type=Path)
    arguments = parser.parse_intermixed_args()
    if len(arguments.files) != FILES[arguments.command]:
        parser.error(f"`{arguments.command}` takes {FILES[arguments.command]} files")
    if arguments.command == "record":
        return record(arguments.files[0])
    if arguments.command == "bundle":
        bundle(arguments.files[0], arguments.files[1], arguments.compact)
    else:
        print(*(case.name for cases, _ in assembled() for case in cases), sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
