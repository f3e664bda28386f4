"""What a user sees when the GPU, or our code for it, is at fault. Planted faults must be caught."""

import shutil

import pytest

from minitransformer import Config, Transformer, UserError
from minitransformer.model.devices import open_device
from tests.cuda.backend import needs_stand_in, run_python
from tests.helpers import plant

LOSS_ON_BOTH = """
from minitransformer import Config, Transformer
from minitransformer.data.batching import made_up_batch

config = Config.preset("toy", vocab_size=50, layers=1, precision="fp32")
for device in ("cpu", "cuda"):
    print(float(Transformer(config, device=device).loss(*made_up_batch(50, 30, 9)).smoothed))
"""

PLANTED = {
    "a missing barrier": (
        "attention.cu",
        "__syncthreads();\n        dot_rows(q", "dot_rows(q",
        "the kernel attention_output",
    ),
    "a shuffle in part of a warp": (
        "softmax.cu", "length = 0;\n\n    int lane = threadIdx.x % TEAM;\n    float top",
        "return;\n    int lane = threadIdx.x % TEAM;\n    float top", "the kernel softmax",
    ),
    "a wrong argument type": (
        "launch.py", "return dtype.type(value)", "return value", "the kernel adam_update",
    ),
    "a swapped leading dimension": (
        "products.py", "x, 1, across // size,", "x, 1, columns,", "the cuBLAS wrapper",
    ),
    "a product that overwrites its total": (
        "products.py", "_ZERO if total is None else _ONE", "_ZERO", "the kernel each_to_heads",
    ),
    "a kernel that does not build": (
        "loss.cu", "float top = LOWEST", "float top = LOWER_STILL", "the kernel projected_cross_entropy",
    ),
}  # fmt: skip


def assert_same_losses(done):
    assert done.returncode == 0, done.stderr
    on_cpu, on_gpu = map(float, done.stdout.split())
    assert on_gpu == pytest.approx(on_cpu, rel=1e-5)


@pytest.mark.parametrize("fault", PLANTED)
def test_a_faulty_kernel_is_named_and_the_plain_op_takes_its_place(fault, copy):
    file_name, old, new, culprit = PLANTED[fault]
    plant(copy / "minitransformer/cuda" / file_name, old, new)
    done = run_python("-c", LOSS_ON_BOTH, root=copy, stand_in=True)
    assert f"{culprit} fails in fp32" in done.stderr
    assert_same_losses(done)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_the_check_at_start_up_sees_logits_that_are_rounded(copy, precision):
    old = "z = matmul(x[rows], table.T, wide=True)"
    plant(copy / "minitransformer/cuda/loss.py", old, 'z = matmul(x[rows], table.T).astype("float32")')
    done = run_python("-c", LOSS_ON_BOTH.replace("fp32", precision), root=copy, stand_in=True)
    assert f"the kernel projected_cross_entropy fails in {precision}" in done.stderr


def test_everything_runs_without_the_cuda_folder(copy):
    shutil.rmtree(copy / "minitransformer/cuda")
    assert_same_losses(run_python("-c", LOSS_ON_BOTH, root=copy))


@needs_stand_in
@pytest.mark.parametrize(
    ("driver", "fault", "cure"),
    [
        (0, "cudaErrorInsufficientDriver", "no NVIDIA driver"),
        (11080, "cudaErrorInsufficientDriver", "12 or later is needed"),
        (12040, "cudaErrorInsufficientDriver", r"uninstall cupy-cuda13x.*\[cuda12\]"),
        (13000, "cudaErrorNoDevice", "CUDA_VISIBLE_DEVICES"),
        (13000, "cudaErrorSystemDriverMismatch", "driver does not work.*Mismatch"),
    ],
)
def test_a_missing_driver_or_card_gets_its_cure(card, monkeypatch, driver, fault, cure):
    monkeypatch.setattr(card, "driver", driver)
    monkeypatch.setattr(card, "fault", fault)
    with pytest.raises(UserError, match=cure):
        open_device("cuda")


def test_the_real_cupy_with_no_card_gets_one_line(corpus, tmp_path):
    command = "-m", "minitransformer", "train", corpus.folder, "--out", tmp_path / "run", "--device", "cuda"
    done = run_python(*command, stand_in=False, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "no NVIDIA" in done.stderr
    assert not (tmp_path / "run").exists()


@needs_stand_in
@pytest.mark.parametrize(
    ("capability", "best"), [("120", "bf16"), ("80", "bf16"), ("75", "fp16"), ("61", "fp32")]
)
def test_the_default_precision_is_the_cards_best(card, monkeypatch, capability, best):
    monkeypatch.setattr(card, "capability", capability)
    if int(capability) < 75:
        with pytest.raises(UserError, match=r"card this old.*\[cuda12\]"):
            open_device("cuda")
        monkeypatch.setattr("cupy.cuda.runtime.runtimeGetVersion", lambda: 12090)
    assert open_device("cuda").precision == best
    config = Config.preset("toy", vocab_size=50)  # for a loop of one's own, which does not scale its loss
    assert Transformer(config, device="cuda").device.precision == best.replace("fp16", "fp32")
    if best != "bf16":
        with pytest.raises(UserError, match=f"has no bf16: set precision to {best}"):
            open_device("cuda", "bf16")


def test_a_model_too_large_for_the_card_is_refused_at_once(cli, corpus, tmp_path):
    done = cli(
        "train", corpus.folder, "--out", tmp_path / "run", "--device", "cuda", "--set", "d_model=65536"
    )
    assert done.status == 1 and "the GPU has" in done.err and not (tmp_path / "run").exists()


@needs_stand_in
def test_an_old_numpy_goes_without_bf16_and_says_so(monkeypatch, caplog):
    monkeypatch.setattr("numpy.__version__", "2.1.1")
    assert open_device("cuda").precision == "fp16" and "numpy>=2.1.2" in caplog.text
    with pytest.raises(UserError, match=r"numpy>=2\.1\.2.*set precision to fp16"):
        open_device("cuda", "bf16")
