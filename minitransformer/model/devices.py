"""Opening a device: the module that makes its arrays, and the precision that it computes in."""

import importlib
import importlib.util
import logging
import sys
from typing import Any

import numpy as np

from minitransformer.system.device import CPU, Device
from minitransformer.system.errors import UserError, gist

log = logging.getLogger(__name__)

INSTALL = (
    'in the clone, run `pip install ".[cuda12]"`, or `pip install ".[cuda13]"` if nvidia-smi shows CUDA 13'
)
_UPGRADE_FOR_BF16 = 'run `pip install "numpy>=2.1.2" ml_dtypes`, and restart any notebook'
_USE_CUDA_12 = 'run `pip uninstall cupy-cuda13x`, then, in the clone, `pip install ".[cuda12]"`'

# The least compute capability with tensor cores for each, best first.
_CAPABILITY = {"bf16": 80, "fp16": 70, "tf32": 80, "fp32": 0}


def open_device(device: str = "cpu", precision: str = "auto", suits_fp16: bool = True) -> Device:
    """The CPU always computes in fp32. "auto" is the card's best, but fp32 in place of an unsuitable fp16."""
    if device not in ("cpu", "cuda"):
        raise UserError(
            f"the device must be cpu or cuda, not {device!r}. CUDA_VISIBLE_DEVICES picks the card"
        )
    if precision not in ("auto", *_CAPABILITY):
        raise UserError(f"precision must be one of auto, {', '.join(_CAPABILITY)}, not {precision!r}")
    if device == "cpu":
        return CPU
    offered, cupy = precisions(device), sys.modules["cupy"]
    name = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    has_fast_path = importlib.util.find_spec("minitransformer.cuda") is not None
    if precision in ("auto", "bf16") and "bf16" not in offered and _capability() >= _CAPABILITY["bf16"]:
        if precision == "bf16":
            raise UserError(f"bf16 needs newer packages: {_UPGRADE_FOR_BF16}. Or set precision to fp16")
        log.warning(f"the {name} has bf16, but goes without it. To use it, {_UPGRADE_FOR_BF16}")
    if precision == "auto":
        precision = offered[0] if has_fast_path and (suits_fp16 or offered[0] != "fp16") else "fp32"
    elif precision not in offered:
        raise UserError(f"the {name} has no {precision}: set precision to {' or '.join(offered)}")
    opened = Device(device, precision, _dtype(precision), f"{name} in {precision}")
    if has_fast_path:
        from minitransformer import cuda

        cuda.start(opened)
    return opened


def precisions(device: str) -> list[str]:
    """Those that the device has, best first."""
    if device == "cpu":
        return ["fp32"]
    _check_cupy()
    offered = [precision for precision, least in _CAPABILITY.items() if _capability() >= least]
    has_bf16 = np.lib.NumpyVersion(np.__version__) >= "2.1.2" and importlib.util.find_spec("ml_dtypes")
    return [precision for precision in offered if has_bf16 or precision != "bf16"]


def card_count() -> int:
    """Those that CUDA_VISIBLE_DEVICES leaves. It starts no work on any of them."""
    return _cupy_with_a_card().cuda.runtime.getDeviceCount()


def _dtype(precision: str) -> Any:
    if precision != "bf16":
        return np.dtype("float16" if precision == "fp16" else "float32")
    return np.dtype(importlib.import_module("ml_dtypes").bfloat16)


def _capability() -> int:
    return int(sys.modules["cupy"].cuda.Device().compute_capability)


def _cupy_with_a_card() -> Any:
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        if error.name == "cupy":
            raise UserError(
                f"the device cuda needs an NVIDIA card and CuPy, which is missing: {INSTALL}"
            ) from None
        raise UserError(f"CuPy does not load ({gist(error)}). Uninstall it. Then, {INSTALL}") from None
    if int(cupy.__version__.partition(".")[0]) < 14:
        raise UserError(f"CuPy is version {cupy.__version__}, not 14 or later: {INSTALL}")
    _require_card(cupy.cuda.runtime)
    return cupy


def _check_cupy() -> None:
    cupy = _cupy_with_a_card()
    if _capability() < 75 and cupy.cuda.runtime.runtimeGetVersion() >= 13000:
        raise UserError(f"CUDA 13 cannot build for a card this old: {_USE_CUDA_12}")
    try:
        cupy.cuda.device.get_cublas_handle()
        cupy.zeros(1, "float32") + 1  # even this much needs CUDA's compiler and headers
    except Exception as error:  # CuPy raises many kinds
        raise UserError(
            f"CuPy cannot use the card ({gist(error)}). If nvidia-smi shows it to be full, free it. "
            f"If a library is missing: {INSTALL}"
        ) from None


def _require_card(runtime: Any) -> None:
    try:
        runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        driver = runtime.driverGetVersion() // 1000
        if driver == 0:
            cure = "there is no NVIDIA driver: install one, or use the device cpu"
        elif driver < 12:
            cure = f"the NVIDIA driver is for CUDA {driver}, and 12 or later is needed: update it"
        elif "InsufficientDriver" in str(error):
            cure = f"CuPy is for a later CUDA than the driver's {driver}: {_USE_CUDA_12}"
        elif "NoDevice" in str(error):
            cure = (
                "no NVIDIA card is visible: check nvidia-smi and CUDA_VISIBLE_DEVICES, or use the device cpu"
            )
        else:
            cure = f"the NVIDIA driver does not work ({gist(error)}): check nvidia-smi, or use the device cpu"
        raise UserError(cure) from None
