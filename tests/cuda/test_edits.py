"""On a GPU too, the code that a student changes is the code that runs."""

import pytest

from autograd.arrays import plain_product
from minitransformer.ops.fast.fingerprint import Fingerprint
from tests.cuda.backend import run_python
from tests.helpers import plant
from tests.ops.test_edits import BOTH_WAYS, EDITS

PRODUCT = {"product": ("../autograd/arrays.py", "    return a @ b\n", "    return (a @ b) * 0.5\n")}
WITHOUT_KERNELS = {
    "scale": ["attention_output"],
    "window": ["attention_output"],
    "inner op": ["attention_output", "softmax"],
    "constant": ["add_and_norm", "layer_norm"],
    "loss": ["projected_cross_entropy"],
    "product": [
        "matmul",
        "attention_output",
        "each_to_heads",
        "from_heads",
        "feed_forward",
        "projected_cross_entropy",
    ],
}


def losses(folder, before="", length=12):
    done = run_python("-c", before + BOTH_WAYS, "cuda", length, root=folder)
    assert done.returncode == 0, done.stderr
    return *map(float, done.stdout.split()), [line.split()[0] for line in done.stderr.splitlines()]


def test_every_kernel_was_tested_against_todays_code(cupy):
    """After a change, make the kernel agree, and then give it the new fingerprint."""
    from minitransformer.cuda.products import TESTED_PRODUCT
    from minitransformer.cuda.versions import fused_versions

    tested = {op.name: version.tested for op, version in fused_versions.items()}
    assert tested == {op.name: Fingerprint(op).hash for op in fused_versions}
    assert Fingerprint(plain_product).hash == TESTED_PRODUCT


@pytest.mark.parametrize("edit", WITHOUT_KERNELS)
def test_an_edit_to_a_file_runs_and_says_so(edit, copy):
    file, old, new = (EDITS | PRODUCT)[edit]
    plant(copy / "minitransformer" / file, old, new)
    by_default, plain, named = losses(copy, length=120 if edit == "window" else 12)
    assert by_default == pytest.approx(plain, rel=1e-5)
    assert sorted(named) == sorted(WITHOUT_KERNELS[edit])


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("ops.attention.register('mine')(stop)", ["attention_output"]),
        ("ops.to_heads.register('mine')(stop)", ["each_to_heads"]),
        ("ops.softmax.register('mine')(stop)", ["attention_output"]),
        ("autograd.replace_matmul('cupy', stop)", ["each_to_heads"]),
    ],
)
def test_a_users_version_from_before_the_gpu_was_opened_runs(change, named, copy):
    before = (
        f"import autograd\nfrom minitransformer import ops\ndef stop(*_): raise SystemExit(7)\n{change}\n"
    )
    done = run_python("-c", before + BOTH_WAYS.partition("with plain_ops")[0], "cuda", 12, root=copy)
    assert done.returncode == 7, done.stderr
    assert [line.split()[0] for line in done.stderr.splitlines()] == named
