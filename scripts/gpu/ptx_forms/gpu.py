"""Assembles cases with ptxas, and runs them through the CUDA driver."""

from __future__ import annotations

import ctypes
import re
import struct
import subprocess
import tempfile
from pathlib import Path

from .model import BLOCK, HEADER, KERNEL, Case, Image
from .tables import table

FORMATS = {"u8": 1, "u16": 2, "u32": 3, "s8": 8, "s16": 9, "s32": 10, "f16": 16, "f32": 32}
ADDRESSING = ["wrap", "clamp", "mirror", "border"]


def assemble(cases: list[Case]) -> tuple[list[Case], bytes]:
    """The cases that ptxas accepts, and a cubin in which the nth of them is `case<n>`."""
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "cases.ptx"), Path(folder, "cases.cubin")
        while True:
            kernels = [KERNEL.replace("NAME", f"case{nth}").replace("BODY", it.body) for nth, it in enumerate(cases)]
            source.write_text(HEADER + "".join(kernels))
            run = subprocess.run(
                ["ptxas", "-arch=sm_90", "-o", cubin, source], capture_output=True, text=True, check=False
            )
            if run.returncode == 0:
                return cases, cubin.read_bytes()
            owners = [-1] * HEADER.count("\n") + [nth for nth, it in enumerate(kernels) for _ in range(it.count("\n"))]
            refused = {owners[int(line) - 1] for line in re.findall(r"line (\d+); (?:error|fatal)", run.stderr)}
            if not refused:
                raise RuntimeError(run.stderr)
            cases = [case for nth, case in enumerate(cases) if nth not in refused]


def image_bytes(image: Image) -> tuple[int, int, int]:
    """Bytes in a row, rows, and planes."""
    width, height, depth = image.extent
    return width * image.channels * int(re.sub(r"\D", "", image.channel)) // 8, max(height, 1), max(depth, 1)


class Gpu:
    def __init__(self) -> None:
        self.driver = ctypes.CDLL("libcuda.so.1")
        self.call("cuInit", 0)
        self.call("cuCtxSetCurrent", self.make("cuDevicePrimaryCtxRetain", 0))
        self.tables: dict[str, int] = {}
        self.out = self.make("cuMemAlloc_v2", 1 << 20)

    def call(self, name: str, *arguments: object) -> None:
        code = getattr(self.driver, name)(*(ctypes.c_uint64(it) if isinstance(it, int) else it for it in arguments))
        if code != 0:
            raise RuntimeError(f"{name} failed with error {code}")

    def make(self, name: str, *arguments: object) -> int:
        """Calls a function whose first argument receives a handle."""
        handle = ctypes.c_uint64()
        self.call(name, ctypes.byref(handle), *arguments)
        return handle.value

    def upload(self, name: str) -> int:
        if name not in self.tables:
            self.tables[name] = self.make("cuMemAlloc_v2", 1 << 16)
            self.call("cuMemcpyHtoD_v2", self.tables[name], table(name), len(table(name)))
        return self.tables[name]

    def copy_array(self, image: Image, array: int, texels: bytes | None) -> bytes:
        """Writes `texels` to an array, or reads it."""
        row, rows, planes = image_bytes(image)
        buffer = ctypes.create_string_buffer(texels or bytes(row * rows * planes))
        host, device = (
            (0, 0, 0, 0, 1, ctypes.addressof(buffer), 0, 0, 0, row, rows),
            (0, 0, 0, 0, 3, 0, 0, array, 0, 0, 0),
        )
        self.call("cuMemcpy3D_v2", struct.pack("25Q", *(host + device if texels else device + host), row, rows, planes))
        return buffer.raw[: row * rows * planes]

    def make_image(self, image: Image) -> tuple[int, int]:
        """A texture or surface object, and its array."""
        layout, array = (FORMATS[image.channel.replace("norm", "")], image.channels), 0
        if image.buffer:
            resource = struct.pack("QQIIQ", 2, self.upload(image.texels), *layout, image_bytes(image)[0])
        else:
            array = self.make("cuArray3DCreate_v2", struct.pack("3Q4I", *image.extent, *layout, 2 | image.layered, 0))
            self.copy_array(image, array, table(image.texels))
            resource = struct.pack("QQ", 0, array)
        resource = resource.ljust(144, b"\0")
        if image.surface:
            return self.make("cuSurfObjectCreate", resource), array
        flags = (image.channel[0] != "f" and "norm" not in image.channel) | 2 * image.normalized
        sampler = struct.pack("5I84x", *[ADDRESSING.index(image.addressing)] * 3, image.linear, flags)
        return self.make("cuTexObjectCreate", resource, sampler, None), array

    def run(self, module: int, nth: int, case: Case) -> bytes:
        handle, array = self.make_image(case.image) if case.image else (0, 0)
        inputs = [self.upload(name) for name in case.tables] + [0] * (4 - len(case.tables))
        values = [ctypes.c_uint64(value) for value in [*inputs, self.out, handle]]
        pointers = (ctypes.c_uint64 * len(values))(*map(ctypes.addressof, values))
        output = ctypes.create_string_buffer(case.width * case.blocks * BLOCK)
        self.call("cuMemsetD8_v2", self.out, 0, len(output))
        function = self.make("cuModuleGetFunction", module, f"case{nth}".encode())
        self.call("cuLaunchKernel", function, case.blocks, 1, 1, BLOCK, 1, 1, 0, None, pointers, None)
        self.call("cuMemcpyDtoH_v2", output, self.out, len(output))
        return output.raw + (self.copy_array(case.image, array, None) if case.image and case.image.surface else b"")
