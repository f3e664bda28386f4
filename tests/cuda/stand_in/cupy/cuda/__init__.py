from types import SimpleNamespace as _Stream

from cupy.cuda import cublas, device, runtime
from cupy.cuda.device import Device

__all__ = ["Device", "cublas", "device", "runtime"]


def get_current_stream():
    return _Stream(ptr=0)
