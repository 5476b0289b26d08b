"""A reduction and a scan of pyopencl, which brings an OpenCL loader of its own."""

import numpy as np
import pyopencl as cl
import pyopencl.array
from pyopencl.scan import InclusiveScanKernel

context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
queue = cl.CommandQueue(context)
values = np.arange(20_000, dtype=np.int32) % 13
on_device = pyopencl.array.to_device(queue, values)
assert pyopencl.array.sum(on_device).get() == values.sum()
InclusiveScanKernel(context, values.dtype, "a+b", neutral="0")(on_device)
assert (on_device.get() == values.cumsum()).all()
