#!/usr/bin/env python3
"""Time kerncase and its peer in turn on each workload, and print the ratios and peak memory.

The peer needs pytest, pytest-xdist and numpy, with pyopencl or cupy. A row is a workload, then perhaps `:` and a state.

  one, suite, suite-numpy, large, matmul   against pytest
  ml        against pytest with PyTorch, on a GPU
  nextest   `suite` under cargo-nextest, against pytest
  piglit    against its own runner, from Debian's package
  checked   a tiled 192³ product with `--checker full`, against Oclgrind
  engine    the same in CUDA on cuda:cpu, against its twin on OpenCL, both with the checker off
  hazards   tests/hazards, against the same under `--sanitize`

  warm      the median of the third run and later
  cold      every cache is empty
  edited    warm, but one kernel has changed before each run
  reseeded  warm, but the inputs of `checked` or `engine` have changed before each run
"""
import argparse
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import Command

CHECKOUT = Path(__file__).resolve().parents[2]
PIGLIT = Path("/usr/lib/x86_64-linux-gnu/piglit")


def pytest_pair(args: argparse.Namespace, workload: str, folder: Path, cold: bool) -> tuple[Command, Command]:
    script, *words = ["ml.py"] if workload == "ml" else ["workloads.py", workload, args.api]
    subprocess.run([sys.executable, Path(__file__).with_name(script), *words, folder, "--seed", str(args.seed)], check=True)
    # On many cores a cold suite is where xdist helps the peer.
    workers = ["-n", "8"] if cold and args.api == "cuda" and workload != "ml" else ["-p", "no:xdist"]
    peer = [sys.executable, "-m", "pytest", "-q", *workers, "test_peer.py"]
    return Command([args.kerncase, "run", *args.option], folder, folder / "ours"), Command(peer, folder, folder / "theirs")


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


def nextest_pair(args: argparse.Namespace, folder: Path) -> tuple[Command, Command]:
    """Runs the checkout's own `cases` test on the suite, which spares building another crate."""
    _, peer = pytest_pair(args, "suite", folder, cold=False)
    listing = ["nextest", "list", "--test", "cases", "--list-type", "binaries-only", "--message-format", "json"]
    for name, words in (("binaries", listing), ("cargo", ["metadata", "--format-version", "1", "--no-deps"])):
        (folder / name).write_bytes(subprocess.check_output(["cargo", *words, "--features", "cuda"], cwd=CHECKOUT))
    shutil.copy(CHECKOUT / "Cargo.toml", folder)
    ours = "cargo nextest run --binaries-metadata binaries --cargo-metadata cargo --workspace-remap ."
    return Command(ours.split(), folder, folder / "ours"), peer


def own_pair(args: argparse.Namespace, workload: str, folder: Path) -> tuple[Command, Command]:
    """Both sides are kerncase: it starts the sanitizers, and is the quickest way to launch on PoCL."""
    if workload == "hazards":
        shutil.copytree(CHECKOUT / "tests/hazards", folder / "cases")
    else:
        shutil.copytree(CHECKOUT / "kernels", folder / "kernels")
        (folder / "cases").mkdir()
        manifest = (CHECKOUT / "cases/matmul.toml").read_text().replace("[-1, 1] }", "[-1, 1], seed = 0 }", 1)
        sized = re.sub("(?m)^size = .*", "size = [{ m = 192, n = 192, depth = 192 }]", manifest)
        (folder / "cases/matmul.toml").write_text(sized)
    ours, theirs = f"--api {args.api} --checker full", f"--api {args.api} --checker off --sanitize"
    if workload == "engine":
        ours, theirs = "--api cuda --device cuda:cpu --checker off", "--api opencl --checker off"
    codes = (1,) if workload == "hazards" else (0,)
    return (Command([args.kerncase, "run", *ours.split()], folder, folder / "ours", codes),
            Command([args.kerncase, "run", *theirs.split()], folder, folder / "theirs", codes))


def pair_for(args: argparse.Namespace, workload: str, folder: Path, cold: bool) -> tuple[Command, Command]:
    if workload == "piglit":
        return piglit_pair(args, folder, cold)
    if workload == "nextest":
        return nextest_pair(args, folder)
    if workload in ("checked", "engine", "hazards"):
        return own_pair(args, workload, folder)
    return pytest_pair(args, workload, folder, cold)


def reseed(folder: Path, seed: int) -> None:
    manifest = folder / "cases/matmul.toml"
    manifest.write_text(re.sub(r"seed = \d+", f"seed = {seed}", manifest.read_text()))


def edit_a_kernel(folder: Path, number: int) -> None:
    """Adds code, since a cache may see through a comment."""
    source = random.choice(sorted((folder / "kernels").glob("*.c[lu]")))
    qualifier = "__device__ " if source.suffix == ".cu" else ""
    source.write_text(f"{source.read_text()}{qualifier}int edit_{number}(void) {{ return {number}; }}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("api", choices=["opencl", "cuda"])
    parser.add_argument("rows", nargs="*", default=["one", "suite", "suite:cold", "large", "matmul"])
    parser.add_argument("--option", action="append", default=[], help="for `kerncase run`, as --option=--checker=off")
    parser.add_argument("--memory", action="store_true", help="also measure peak memory, in one more run")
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
            pair = pair_for(args, workload, folder, cold)
            if not cold:
                # Oclgrind keeps nothing between runs.
                for command in [pair[0]] * 2 + [pair[1]] * (workload != "checked"):
                    command.seconds()
            memory = [f"{command.peak_bytes() / 1e9:.2f} GB" if args.memory else "" for command in pair]
            times: list[list[float]] = [[], []]
            for run in range(min(args.runs, 3) if cold else args.runs):
                if state == "edited":
                    edit_a_kernel(folder, run)
                elif state == "reseeded":
                    reseed(folder, args.seed + run)
                for command, seconds in zip(pair, times):
                    if cold:
                        shutil.rmtree(command.caches, ignore_errors=True)
                    seconds.append(command.seconds())
            ours, theirs = map(statistics.median, times)
            name = f"`{workload}`, {state or 'warm'}"
            print(f"| {name} | {ours:.3f} s | {theirs:.2f} s | {theirs / ours:.1f}× | {' | '.join(memory)} |", flush=True)


if __name__ == "__main__":
    main()
