"""The real CuPy, over a mock of CUDA's runtime. test_real_wheel.py runs this as a program.

CuPy's own indexing, dtype rules and memory pool run, on host memory, but no kernel does. So values mean
nothing here. What shows is whether CuPy raises, and how often it would wait for the card.
"""

import ctypes
import importlib
import json
import mmap
import os
import re
import sys
from collections import Counter

import numpy as np
from cupy_backends.cuda.api import driver, runtime

from autograd import no_grad, plain_ops
from minitransformer import Adam, Config, Transformer
from minitransformer.data.batching import made_up_batch
from minitransformer.decoding.beam import largest
from minitransformer.decoding.stepping import next_token
from minitransformer.experiments import selftest
from minitransformer.model.devices import open_device
from minitransformer.ops.fast import comparison
from minitransformer.training.workers import Workers
from tests.helpers import update

HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2
ATTRIBUTES = {1: 1024, 8: 49_152, 10: 32, 16: 132, 75: 9, 76: 0, 97: 232_448}  # an H100's, by cudaDeviceAttr
counts, kept_alive = Counter(), []

new_capsule = ctypes.pythonapi.PyCapsule_New
new_capsule.restype, new_capsule.argtypes = (
    ctypes.py_object,
    [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p],
)


def c_type(name):
    if name.startswith("PyObject"):
        return ctypes.py_object
    if "*" in name or name.split()[0] in ("intptr_t", "size_t", "uintmax_t"):
        return ctypes.c_ssize_t
    return ctypes.c_float if name == "float" else ctypes.c_int


def replace(module, **functions):
    """For Python, and for the Cython modules that will later link to this one by its table of C functions."""
    for name, function in functions.items():
        setattr(module, name, function)
        if name in module.__pyx_capi__:
            signature = repr(module.__pyx_capi__[name]).split('"')[1]
            result, _, listed = signature[:-1].partition("(")
            types = [] if listed == "void" else [part.strip() for part in listed.split(",")]
            own = next((place for place, part in enumerate(types) if "skip_dispatch" in part), len(types))
            prototype = ctypes.CFUNCTYPE(c_type(result.strip()), *map(c_type, types))
            callback = prototype(lambda *arguments, function=function, own=own: function(*arguments[:own]))
            kept_alive.extend([callback, text := signature.encode()])
            module.__pyx_capi__[name] = new_capsule(ctypes.cast(callback, ctypes.c_void_p), text, None)


def allocate(size, *_):
    kept_alive.append(memory := mmap.mmap(-1, size or 1, mmap.MAP_PRIVATE))
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def copy(to, source, size, kind, *_):
    if kind == DEVICE_TO_HOST:  # every result reads as 0, which is at least finite
        counts["reads"] += 1
        ctypes.memset(to, 0, size)
    else:
        counts["uploads" if kind == HOST_TO_DEVICE else "launches"] += 1


def launch(*_):
    """A kernel, a product, or a fill or a copy within the card."""
    counts["launches"] += 1


def giving(value, *names):
    return dict.fromkeys(names, lambda *_: value)


def mock_the_card(compiles=lambda source: False):
    replace(
        runtime,
        **giving(None, "setDevice", "_ensure_context", "free", "freeHost"),
        **dict.fromkeys(["memset", "memsetAsync"], launch),
        **giving(None, "eventDestroy", "eventRecord", "eventSynchronize"),
        **giving(0, "getDevice", "eventQuery", "streamIsCapturing", "pointerGetMemoryType"),
        **giving(1, "getDeviceCount", "eventCreate", "eventCreateWithFlags"),
        **giving(13_000, "driverGetVersion", "runtimeGetVersion"),
        **giving((80 << 30, 80 << 30), "memGetInfo"),
        **giving({"name": b"mock"}, "getDeviceProperties"),
        **dict.fromkeys(["malloc", "hostAlloc"], allocate),
        **dict.fromkeys(["memcpy", "memcpyAsync"], copy),
        **dict.fromkeys(["deviceSynchronize", "streamSynchronize"], lambda *_: counts.update(waits=1)),
        deviceGetAttribute=lambda attribute, device: ATTRIBUTES.get(attribute, 0),
    )
    replace(
        driver,
        **giving(None, "moduleUnload", "funcSetAttribute"),
        launchKernel=launch,
        **giving(1, "moduleLoadData", "moduleGetFunction", "ctxGetCurrent"),
        **giving(0, "ctxGetDevice"),
        **giving(1024, "funcGetAttribute"),
    )
    from cupy_backends.cuda.libs import cublas  # only now, so that it links to the mock

    products = [name for name in cublas.__pyx_capi__ if "emm" in name or name.endswith("dot")]
    replace(cublas, **giving(None, "setStream", "setMathMode", "setPointerMode", "destroy"))
    replace(cublas, **giving(1, "create"), **dict.fromkeys(products, launch))
    cuda = importlib.import_module("cupy.cuda")

    really_compile = cuda.compiler._compile_with_cache_cuda

    def empty_module(source, *args, **options):
        if compiles(source):
            print("compiling", re.findall(r"__global__ void (\w+)", source), file=sys.stderr)
            return really_compile(source, *args, **options)
        module = cuda.function.Module()
        module.load(b"-")
        return module

    cuda.compiler._compile_with_cache_cuda = empty_module
    comparison.gap = lambda found, expected: 0.0 if found.shape == expected.shape else np.inf


def reads_and_waits_in_an_update(config):
    model = Transformer(config, device="cuda")
    batch, adam = made_up_batch(config.vocab_size, 100, 9), Adam(model.weights)
    adam.updates = 1  # or it would wait for a first gradient, which the mock never computes
    with Workers(model) as worker:
        counts.clear()
        assert update(worker, batch, 1, adam, 1e-3)
        found = counts["reads"], counts["waits"]
    with no_grad():
        log_probabilities, state = next_token(model, model.first_state(batch.source), batch.target[:, 0])
        next_token(model, state[np.array([1, 1, 0])], batch.target[:3, 1])
        largest(log_probabilities, 4)
    return found


if __name__ == "__main__":
    mock_the_card()
    np.seterr(all="ignore")
    report = {}
    for precision in ("fp32", "bf16", "fp16"):
        checks = [selftest.check_plain_ops(open_device("cuda", precision)), selftest.check_kernels(precision)]
        configs = [
            Config.preset("toy", vocab_size=51, dropout=0.1, piece_tokens=60, precision=precision, **changes)
            for changes in (
                {"positions": "rotary", "kv_heads": 2},
                {"norm": "pre", "positions": "learned", "attention_dropout": 0.1},
            )
        ]
        updates = list(map(reads_and_waits_in_an_update, configs))
        with plain_ops():
            updates += map(reads_and_waits_in_an_update, configs)
        report[precision] = {"faults": [text for good, text in checks if not good], "updates": updates}
    print(json.dumps(report), flush=True)
    os._exit(0)  # CuPy would call the mock while Python takes it apart
