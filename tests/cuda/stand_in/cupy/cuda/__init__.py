from cupy.cuda import cublas, device, runtime
from cupy.cuda.device import Device

__all__ = ["Device", "cublas", "device", "runtime"]
