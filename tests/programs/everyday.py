"""Launches each kernel of the file that the argument names twice, on buffers that are larger than it needs."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

# What the buffers hold where no kernel looks.
SECRET = np.frombuffer(b"hush", np.float32)[0]

context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
program = cl.Program(context, Path(sys.argv[1]).read_text()).build()
random = np.random.default_rng(0)


def buffer(values: np.typing.NDArray[np.generic]) -> cl.Buffer:
    return cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values.tobytes() + SECRET.tobytes() * 1000)


def floats(count: int) -> cl.Buffer:
    return buffer(random.standard_normal(count, np.float32))


def blank() -> cl.Buffer:
    return buffer(np.full(1, SECRET))


rows = np.arange(10, dtype=np.int32) * 7
table = np.full((64, 20), SECRET)
table[rows] = random.standard_normal((10, 20))
launches: dict[str, list[Any]] = {
    "scale": [floats(200), blank()],
    "saxpy": [floats(200), floats(200), np.float32(0.3)],
    "decay": [floats(200)],
    "clear": [blank()],
    "row_sum": [floats(200 * 500), blank(), np.int32(500)],
    "gather": [buffer(table), buffer(rows), blank()],
    "histogram": [buffer(rows), buffer(np.zeros(64, np.int32))],
    "threshold": [floats(200), blank()],
    "every_other": [floats(200), blank()],
    "pull": [buffer(random.standard_normal(602, np.float32))],
    "brightest": [floats(200), buffer(np.full(200, -9, np.float32))],
    "blend": [floats(200), blank(), np.float32(0)],
    "halves": [floats(200)],
}
for name, arguments in launches.items():
    kernel = cl.Kernel(program, name)
    for _ in range(2):
        kernel(queue, (200,), None, *arguments)
queue.finish()
