"""The real CuPy and the real compiler, which need no GPU for this."""

import json
import re

from tests.cuda.backend import run_python
from tests.helpers import ROOT

# Everything that the stand-in offers, as {dotted name: [positional parameters, keyword-only ones] or None}.
LIST_THE_STAND_IN = """
import inspect, json, cupy, cupy.cuda.nccl as nccl

def parameters(function):
    if not inspect.isfunction(function):
        return None
    found = inspect.signature(function).parameters.values()
    return [[p.name for p in found if p.kind == kind and p.name != "self"]
            for kind in (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)]

owners = {
    "": cupy, "cuda.": cupy.cuda, "cuda.cublas.": cupy.cuda.cublas, "cuda.device.": cupy.cuda.device,
    "cuda.runtime.": cupy.cuda.runtime, "cuda.Device.": cupy.cuda.Device, "ndarray.": cupy.ndarray,
    "ufunc.": cupy.ufunc, "RawModule.": cupy.RawModule, "RawKernel.": cupy._kernels.RawKernel,
    "cuda.MemoryPool.": type(cupy.get_default_memory_pool()),
    "cuda.nccl.": nccl, "cuda.nccl.NcclCommunicator.": nccl.NcclCommunicator,
}
own = {"np", "card", "refuse_bfloat16", "unwrap", "wrap", "ctypes", "ml_dtypes"}
own |= {"os", "threading", "Client", "Listener"}
found = {prefix + name: parameters(value) for prefix, owner in owners.items()
         for name, value in vars(owner).items() if name[0] != "_" and name not in own}
classes = {"RawModule": cupy.RawModule, "cuda.Device": cupy.cuda.Device}
classes["cuda.nccl.NcclCommunicator"] = nccl.NcclCommunicator
print(json.dumps(found | {name: parameters(kind.__init__) for name, kind in classes.items()}))
"""


def answer(*arguments, stand_in=False):
    done = run_python(*arguments, stand_in=stand_in)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_every_name_and_argument_of_the_stand_in_is_real():
    """Our code runs on the stand-in, so it uses nothing else."""
    offered = answer("-c", LIST_THE_STAND_IN, stand_in=True)
    real = answer("-m", "tests.cuda.real_wheel", "describe", *offered)
    assert [name for name in offered if real[name] is None] == []
    signatures = {name: ours for name, ours in offered.items() if ours and any(ours)}
    assert {"cuda.cublas.gemmStridedBatchedEx", "ndarray.astype", "RawModule", "zeros"} <= signatures.keys()
    assert {"cuda.nccl.NcclCommunicator", "cuda.nccl.NcclCommunicator.allReduce"} <= signatures.keys()
    for name, (positional, keywords) in signatures.items():
        assert real[name] is not True, f"{name} has no signature to compare"
        theirs = [parameter for parameter in real[name] if parameter != "self"]
        assert theirs[: len(positional)] == positional and set(keywords) <= set(theirs), name


def test_nccls_library_loads_and_has_the_stand_ins_constants():
    program = "from cupy.cuda import nccl as n; print([int(n.available), n.NCCL_FLOAT32, n.NCCL_SUM])"
    assert answer("-c", program) == answer("-c", program, stand_in=True)


def test_the_real_cupy_takes_every_call_and_reads_back_once_an_update():
    report = answer("-m", "tests.cuda.mock_runtime")
    assert report == {
        precision: {"faults": [], "updates": [[1, 1]] * 4} for precision in ("fp32", "bf16", "fp16")
    }


def test_every_kernel_builds_for_three_generations_and_on_colab_without_spills():
    logs = answer("-m", "tests.cuda.real_wheel", "build")
    assert len(logs) == 12 * len(list((ROOT / "minitransformer/cuda").glob("*.cu")))
    for job, log in logs.items():
        assert set(re.findall(r"(\d+) bytes (?:spill|stack frame)", log)) == {"0"}, (job, log)
        most_threads = 1024 if "loss.cu" in job else 256 if "attention" in job and " 75," in job else 512
        assert max(map(int, re.findall(r"Used (\d+) registers", log))) * most_threads <= 65_536, (job, log)
        assert "warning" not in log, (job, log)


def test_cupys_own_kernels_for_bf16_build():
    done = run_python("-m", "tests.cuda.bf16_kernels", stand_in=False)
    assert done.returncode == 0, done.stderr
    assert all(
        name in done.stderr for name in ("cupy_copy__float32_bfloat16", "cupy_add__bfloat16", "cupy_take")
    )


def test_an_update_is_a_few_hundred_launches():
    found = {case: counts["launches"] for case, counts in answer("-m", "tests.cuda.count_step", 2).items()}
    assert 300 < found["tiny 2048"] < 400 and 300 < found["base 3125"] <= found["base 25000"] <= 425


def test_the_tests_can_fill_a_card_whose_pool_has_split_blocks():
    assert run_python("-m", "tests.cuda.memory", stand_in=False).stdout == "5 fits\n20 does not\n"
