"""Whole-process time and memory of a command."""
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

CACHES = ("POCL_CACHE_DIR", "CUDA_CACHE_PATH", "CUPY_CACHE_DIR", "KERNCASE_CACHE_DIR", "XDG_CACHE_HOME")


@dataclass
class Command:
    words: Sequence[str | Path]
    folder: Path
    caches: Path
    codes: Sequence[int] = (0,)

    def start(self) -> "subprocess.Popen[bytes]":
        environment: Mapping[str, str] = {**os.environ, **{name: str(self.caches / name) for name in CACHES}}
        with open(self.folder / "log", "wb") as log:
            return subprocess.Popen(self.words, cwd=self.folder, env=environment, stdout=log, stderr=log)

    def finish(self, process: "subprocess.Popen[bytes]") -> None:
        if process.wait() not in self.codes:
            sys.exit(f"{self.words} exited with {process.returncode}:\n{(self.folder / 'log').read_text()[-2000:]}")

    def seconds(self) -> float:
        # The last run's workers may still be handing back their memory or their GPU.
        time.sleep(0.3)
        started = time.perf_counter()
        self.finish(self.start())
        return time.perf_counter() - started

    def peak_bytes(self) -> int:
        """The most that the peaks of the live processes of its tree add up to. Polling takes a run of its own."""
        process, most = self.start(), 0
        while process.poll() is None:
            pending, total = [process.pid], 0
            while pending:
                pid = pending.pop()
                try:
                    total += int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
                    for children in Path(f"/proc/{pid}/task").glob("*/children"):
                        pending += map(int, children.read_text().split())
                except (OSError, IndexError):
                    pass  # It has just ended.
            most = max(most, total)
            time.sleep(0.002)
        self.finish(process)
        return most
