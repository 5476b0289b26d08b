#!/usr/bin/env python3
"""Time kerncase and its peer in turn on each workload, and print the ratios and peak memory.

The peer needs pytest, pytest-xdist and numpy, with pyopencl or cupy; `piglit` needs Debian's package, and
`ml` a GPU and PyTorch.
Cold: every compiler cache is empty. Warm: the median of the third run and later.
Edited: warm, but one kernel has changed before each run.
"""
import argparse
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import Command

PIGLIT = Path("/usr/lib/x86_64-linux-gnu/piglit")


def pytest_pair(args: argparse.Namespace, workload: str, folder: Path, cold: bool) -> tuple[Command, Command]:
    script, *words = ["ml.py"] if workload == "ml" else ["workloads.py", workload, args.api]
    subprocess.run([sys.executable, Path(__file__).with_name(script), *words, folder, "--seed", str(args.seed)], check=True)
    # On many cores a cold suite is where xdist helps the peer.
    workers = ["-n", "8"] if cold and args.api == "cuda" and workload != "ml" else ["-p", "no:xdist"]
    peer = [sys.executable, "-m", "pytest", "-q", *workers, "test_peer.py"]
    return Command([args.kerncase, "run"], folder, folder / "ours"), Command(peer, folder, folder / "theirs")


def piglit_pair(args: argparse.Namespace, folder: Path, cold: bool) -> tuple[Command, Command]:
    roots = (PIGLIT / "tests/cl/program", PIGLIT / "generated_tests/cl")
    found = (path for root in roots for path in root.rglob("*") if path.suffix in (".cl", ".program_test"))
    files = sorted(path for path in found if "include" not in path.parts)
    files = random.Random(args.seed).sample(files, 29) if cold else files
    folder.mkdir()
    (folder / "files").write_text("".join(f"{file}\n" for file in files))
    Command([args.kerncase, "import", *files, "--into", ".", "--no-replay"], folder, folder / "import", (0, 2)).seconds()
    peer = ["xargs", "-a", "files", "-n", "1", "-P", "2", str(PIGLIT / "bin/cl-program-tester")]
    # Some of its tests fail under both.
    ours = Command([args.kerncase, "run"], folder, folder / "ours", (0, 1))
    return ours, Command(peer, folder, folder / "theirs", (0, 123))


def edit_a_kernel(folder: Path, number: int) -> None:
    """Adds code, since a cache may see through a comment."""
    source = min((folder / "kernels").glob("*.c[lu]"))
    qualifier = "__device__ " if source.suffix == ".cu" else ""
    source.write_text(f"{source.read_text()}{qualifier}int edit_{number}(void) {{ return {number}; }}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("api", choices=["opencl", "cuda"])
    parser.add_argument("rows", nargs="*", default=["one", "suite", "suite:cold", "large", "matmul"],
                        help="also suite-numpy, ml and piglit; any but piglit may end in :edited, and any in :cold")
    parser.add_argument("--kerncase", type=lambda path: Path(path).resolve(), default="target/release/kerncase")
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 30))
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_intermixed_args()
    os.environ.setdefault("KERNCASE_PYTHON", sys.executable)
    print(f"seed {args.seed}\n\n| Workload | kerncase | Peer | Ratio | Memory | Peer's |\n|---|---|---|---|---|---|")
    for row in args.rows:
        workload, _, state = row.partition(":")
        cold = state == "cold"
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
            folder = Path(temporary) / "project"
            pair = piglit_pair(args, folder, cold) if workload == "piglit" else pytest_pair(args, workload, folder, cold)
            if not cold:
                for command in pair:
                    command.seconds()
                pair[0].seconds()
            memory = [f"{command.peak_bytes() / 1e9:.2f} GB" for command in pair]
            times: list[list[float]] = [[], []]
            for run in range(min(args.runs, 3) if cold else args.runs):
                if state == "edited":
                    edit_a_kernel(folder, run)
                for command, seconds in zip(pair, times):
                    if cold:
                        shutil.rmtree(command.caches, ignore_errors=True)
                    seconds.append(command.seconds())
            ours, theirs = map(statistics.median, times)
            name = f"`{workload}`, {state or 'warm'}"
            print(f"| {name} | {ours:.3f} s | {theirs:.2f} s | {theirs / ours:.1f}× | {' | '.join(memory)} |", flush=True)


if __name__ == "__main__":
    main()
