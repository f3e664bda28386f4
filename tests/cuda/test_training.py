"""The shipped trainer and translator, unchanged, on the device cuda."""

import json
import shutil

import numpy as np
import pytest

import minitransformer
from autograd import plain_ops, to_host
from minitransformer import Adam, Config, Transformer, UserError
from minitransformer.data import batches
from minitransformer.experiments import selftest
from minitransformer.training import loss_scale
from minitransformer.training.loop import accumulate_gradients
from minitransformer.training.progress import Progress
from minitransformer.training.workers import Workers
from tests.cuda.backend import HAS_GPU, STAND_IN, needs_gpu, needs_stand_in, run_python
from tests.cuda.memory import leave_free
from tests.helpers import ROOT, SMALL, python_path, read_log, set_flags, update, weights_of
from tests.lessons.running import run_lesson
from tests.test_selftest import shrink_selftest, verdicts
from tests.training import own
from tests.training.test_frozen import MostlyFrozen

TOY = {"batch_tokens": 160, "warmup": 10, "lr_scale": 0.1, "valid_every": 0, "save_every": 0}
QUICK = SMALL | {"batch_tokens": 128, "piece_tokens": 100}
CLOSE = {"fp32": 1e-4, "tf32": 2e-3, "fp16": 2e-3, "bf16": 1e-2}
# For `error`, over a whole gradient or a row of logits.
ERRORS = {"fp32": 1e-5, "tf32": 5e-3, "fp16": 1e-2, "bf16": 4e-2}


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def without_corners(model):
    """Rounding can move a value across ReLU's corner, which changes a small model's gradient by much."""
    for name, weight in model.weights.items():
        if name.endswith("b1"):
            weight.data = np.resize([3.5, -3.5], weight.shape)
    return model


@pytest.fixture
def train(corpus, tmp_path):
    def run(name, steps, settings, device="cuda", **options):
        options |= {"device": device, "stop_after": steps, "threads": 1, "resume": True, "progress": False}
        minitransformer.train(corpus, tmp_path / name, settings, preset="toy", **options)
        return tmp_path / name

    return run


def losses(run):
    return [line["loss"] for line in read_log(run) if "loss" in line]


def worker_and_batch(corpus, precision, progress=None, **changes):
    config = Config(len(corpus.vocabulary), **SMALL | {"precision": precision} | changes)
    batch = next(batches(corpus.split("train"), config.batch_tokens))[0]
    workers = Workers(Transformer(config, device="cuda"))
    workers.loss_scale = loss_scale.LossScale(progress or Progress(), precision)
    return workers, batch


def test_the_toy_model_follows_numpys_losses(train, device):
    expected, run = train("cpu", 12, TOY, "cpu"), train("gpu", 12, TOY | {"precision": device.precision})
    assert losses(run) == pytest.approx(losses(expected), rel=CLOSE[device.precision])
    assert losses(run)[-1] < losses(run)[0] - 1
    used = {
        "attention_output",
        "each_to_heads",
        "from_heads",
        "add_and_norm",
        "feed_forward",
        "embedding",
        "projected_cross_entropy",
        "adam_update",
    }
    assert read_log(run)[0]["op_versions"].keys() == used


def test_muon_with_clipping_follows_numpy(train, device):
    settings = TOY | {"optimiser": "muon", "weight_decay": 0.1, "clip_norm": 0.5, "lr_scale": 0.3}
    expected, run = (
        train("cpu", 5, settings, "cpu"),
        train("gpu", 5, settings | {"precision": device.precision}),
    )
    assert losses(run) == pytest.approx(losses(expected), rel=CLOSE[device.precision])


def test_with_the_kernels_off_even_dropout_follows_numpy(train, device):
    options = QUICK | {"norm": "pre", "positions": "learned", "attention_dropout": 0.1, "valid_every": 4}
    with plain_ops():
        expected, run = (
            train("cpu", 4, options, "cpu"),
            train("gpu", 4, options | {"precision": device.precision}),
        )
    assert losses(run) == pytest.approx(losses(expected), rel=CLOSE[device.precision])
    valid_losses = [read_log(folder)[-1]["valid_loss"] for folder in (run, expected)]
    assert valid_losses[0] == pytest.approx(valid_losses[1], rel=CLOSE[device.precision])


@pytest.mark.parametrize(
    "changes", [{}, {"norm": "pre", "positions": "learned", "d_k": 5, "d_v": 3}], ids=str
)
def test_every_weights_gradient_follows_numpy(corpus, device, changes):
    worker, batch = worker_and_batch(corpus, device.precision, dropout=0, batch_tokens=256, **changes)
    without_corners(worker.model)
    accumulate_gradients(worker, batch, step=1)
    reference = without_corners(Transformer(worker.model.config, dtype=np.float64))
    (reference.loss(*batch).smoothed / batch.target_tokens).backward()
    for name, found in worker.model.weights.on_host(worker.model.weights.grad).items():
        assert error(found, reference.weights[name].grad) < ERRORS[device.precision], name


def test_resuming_is_exact(train, device, monkeypatch):
    monkeypatch.setattr(loss_scale, "CALM_UPDATES", 3)
    settings = QUICK | {"precision": device.precision}
    unbroken, _, resumed = train("a", 6, settings), train("b", 4, settings), train("b", 6, {})
    assert weights_of(resumed) == weights_of(unbroken) and losses(resumed) == losses(unbroken)
    if device.precision == "fp16":
        assert [line["loss_scale"] for line in read_log(resumed)] == [256, 256, 512, 512, 512, 1024]


def test_a_run_moves_between_backends(train):
    settings = QUICK | {"dropout": 0.0, "precision": "fp32"}
    for steps, where in [(2, "cuda"), (4, "cpu"), (6, "cuda")]:
        moved = train("moved", steps, settings, where)
    assert losses(moved) == pytest.approx(losses(train("cpu", 6, settings, "cpu")), rel=1e-4)


def test_the_first_format_resumes_on_the_gpu(tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path / "copy")
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    with plain_ops():
        steps, settings = expected["checkpoints"][-1] + 3, {"precision": "fp32"}
        minitransformer.train(
            folder / "data", folder / "run", settings, resume=True, steps=steps, device="cuda"
        )
    assert losses(folder / "run")[-3:] == pytest.approx(expected["next_losses"], rel=1e-4)


def test_beam_search_gives_numpys_translations(corpus, device):
    sources = corpus.text("test")[0][:6]
    expected = minitransformer.load("en-de-tiny").translate(sources)  # well trained, so it has few near ties
    translator = minitransformer.load("en-de-tiny", device="cuda", precision=device.precision)
    same = sum(map(str.__eq__, translator.translate(sources), expected))
    assert same >= (6 if device.precision == "fp32" else 5)  # rounding may flip a near tie
    weights = translator.model.attention_weights(np.array([[9, 8, 3]]), np.array([[7, 3]]))
    assert weights["decoder.0.cross_attention"].sum(-1) == pytest.approx(1, abs=0.01)


def test_a_search_ranks_logits_that_16_bits_would_tie(device):
    model = Transformer(Config.preset("toy", vocab_size=500, precision=device.precision), device="cuda")
    logits, _ = model.first_state(np.array([[9, 8, 3]])).step(model, np.array([2]))
    assert logits.dtype == "float32" and len(np.unique(to_host(logits))) == 500


def test_the_commands_take_the_device(cli, corpus, tmp_path, trained):
    for name, flags in {"fused": ["--gpus", 1], "plain": ["--device", "cuda", "--plain-ops"]}.items():
        done = cli("train", corpus.folder, "--out", tmp_path / name, "--steps", 1, *set_flags(QUICK), *flags)
        assert done.status == 0 and "thread" not in done.err
        assert ("op_versions" in read_log(tmp_path / name)[0]) == (name == "fused")
    (tmp_path / "in").write_text("A dog sings.\n")
    command = "translate", trained, "--input", tmp_path / "in"
    assert cli(*command, "--device", "cuda", "--precision", "fp32").out == cli(*command).out != ""


def test_master_weights_keep_steps_that_16_bits_would_lose(corpus):
    weights = worker_and_batch(corpus, "fp16")[0].model.weights
    adam, gain = Adam(weights), weights["encoder.0.feed_forward.gain"]
    gain.data = 2.0
    weights.grad.fill(1)
    for _ in range(40):
        adam.step(1e-4)  # fp16's next value under 2 is 1e-3 away
    assert {array.dtype.name for array in (weights.data, weights.grad, adam.mean)} == {"float32"}
    assert gain.dtype == "float16" and to_host(gain.working) == pytest.approx(1.996, abs=5e-4)


def test_an_overflow_halves_the_scale_and_loses_no_update(corpus):
    gradients = []
    for scale in (2.0**8, 2.0**20):
        worker, batch = worker_and_batch(corpus, "fp16", Progress(loss_scale=scale), batch_tokens=64)
        assert accumulate_gradients(worker, batch, step=1).count == batch.target_tokens
        gradients.append(to_host(worker.model.weights.grad))
    assert 2**8 < worker.loss_scale.progress.loss_scale < 2**17
    assert gradients[1] == pytest.approx(gradients[0], abs=2e-3 * float(abs(gradients[0]).max()))


def test_an_update_that_is_not_finite_changes_nothing(corpus, device):
    worker, batch = worker_and_batch(corpus, device.precision, batch_tokens=64)
    weights, scale = worker.model.weights, worker.loss_scale.progress.loss_scale
    weights["encoder.0.feed_forward.b2"].data = np.inf
    before = to_host(weights.data)
    assert update(worker, batch, 1, Adam(weights), 0.1) is None
    assert (to_host(weights.data) == before).all() and worker.loss_scale.progress.loss_scale == scale


def syncs_in_an_update(corpus, card, precision):
    worker, batch = worker_and_batch(corpus, precision, batch_tokens=128, piece_tokens=50)
    update(worker, batch, 1, adam := Adam(worker.model.weights), 1e-3)  # the first looks at each gradient
    before = card.counts["syncs"]
    assert update(worker, batch, 2, adam, 1e-3)
    return card.counts["syncs"] - before


@needs_stand_in
def test_an_update_reads_back_once(corpus, card, device):
    assert syncs_in_an_update(corpus, card, device.precision) == 1
    with plain_ops():
        assert syncs_in_an_update(corpus, card, device.precision) == 1


@needs_stand_in
def test_a_planted_sync_is_caught(corpus, card):
    linear = minitransformer.ops.linear  # the fused ops give way to it
    linear.register("planted")(lambda x, *rest: linear.plain(x if x.max() < np.inf else 0 * x, *rest))
    try:
        assert syncs_in_an_update(corpus, card, "fp32") > 1
    finally:
        linear.unregister("planted")


@pytest.fixture
def limit_memory(cupy):
    held = []
    yield lambda spare: held.append(leave_free(cupy, spare))
    held.clear()
    cupy.get_default_memory_pool().set_limit(size=0)


def test_out_of_memory_retries_the_same_sentences_in_smaller_micro_batches(corpus, limit_memory, caplog):
    worker, batch = worker_and_batch(corpus, "fp32", dropout=0, piece_tokens=0, d_ff=8192)
    reference = Transformer(worker.model.config)
    expected = reference.loss(*batch)
    (expected.smoothed / expected.tokens).backward()
    limit_memory(40_000_000)
    totals = accumulate_gradients(worker, batch, step=1)
    assert "goes on with piece_tokens=" in caplog.text and worker.micro_batch_tokens < 512
    assert (*totals.sums.values(), totals.count) == pytest.approx(
        (float(expected.smoothed), expected.unsmoothed, expected.tokens), rel=1e-4
    )
    assert to_host(worker.model.weights.grad) == pytest.approx(reference.weights.grad, abs=1e-4)


def test_training_leaves_room_on_the_card_and_keeps_a_users_limit(corpus, cupy, limit_memory):
    worker, pool = worker_and_batch(corpus, "fp32")[0], cupy.get_default_memory_pool()
    with worker:
        assert 0 < pool.get_limit() <= cupy.cuda.Device().mem_info[1] - 2**28
    assert pool.get_limit() == 0
    limit_memory(10**8)
    own = pool.get_limit()
    with worker:
        assert pool.get_limit() == own
    assert pool.get_limit() == own


def test_with_no_room_for_a_sentence_it_stops_and_keeps_the_checkpoint(train, monkeypatch):
    def no_room(*_, **__):
        raise MemoryError

    before = weights_of(run := train("run", 1, QUICK))
    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"single sentence.*d_model=16"):
        patch.setattr(Workers, "loss", no_room)
        train("run", 2, {})
    assert weights_of(run) == before and len(losses(train("run", 2, {}))) == 2


@needs_gpu
def test_selftest_passes():
    done = run_python("-m", "minitransformer", "selftest", "--device", "cuda")
    assert done.returncode == 0 and "none failed" in done.stdout, done.stdout + done.stderr


def test_selftest_reports_each_stage(cli, monkeypatch):
    shrink_selftest(monkeypatch)
    monkeypatch.setattr(selftest, "precisions", lambda device: ["fp16"])
    monkeypatch.setattr(selftest, "LEAST_RIGHT", 0)
    monkeypatch.setenv("STAND_IN_CARDS", "2")
    done = cli("selftest", "--device", "cuda")
    stages = "fp16 plain ops", "fp16 cuBLAS and kernels", "fp16 toy model", "a step of base", "NCCL"
    assert done.status == 0 and verdicts(done.out) == [f"ok    {stage}" for stage in stages], done.out


def test_lesson_12_runs_its_gpu_parts(tmp_path):
    lesson = (ROOT / "lessons/12_gpu.py").read_text(encoding="utf-8")
    assert lesson.count("[(N, D), (N, D),") == 1
    small = lesson.replace("[(N, D), (N, D),", "[(9, D), (9, D),")
    (tmp_path / "lesson.py").write_text(small, encoding="utf-8")
    path = python_path(ROOT, ROOT / "lessons", *[STAND_IN] * (not HAS_GPU))
    assert "Every part ran" in run_lesson(tmp_path / "lesson.py", tmp_path, environment={"PYTHONPATH": path})


@pytest.mark.parametrize(
    ("model", "optimiser"),
    [(f"{ROOT}/recipes/modern.py:Modern", None), (own.Extended, own.Momentum)],
    ids=["Modern", "Extended"],
)
def test_a_users_model_and_optimiser_follow_numpy_and_resume(train, device, model, optimiser, caplog):
    settings, code = QUICK | {"dropout": 0.0}, {"model": model, "optimiser": optimiser}
    expected = train("cpu", 4, settings, "cpu", **code)
    train("gpu", 2, settings | {"precision": device.precision}, **code)
    run = train("gpu", 4, {}, **code)
    assert losses(run) == pytest.approx(losses(expected), rel=CLOSE[device.precision])
    ours, theirs = (
        minitransformer.load(folder, model=model).model.weights.data for folder in (run, expected)
    )
    assert np.median(abs(ours - theirs)) < CLOSE[device.precision] / 10
    if device.precision == "bf16":
        translator = minitransformer.load(run, "cuda", "bf16", model)
        assert translator.translate(["A dog."], warn=False)[0] and "without the cache" not in caplog.text


@pytest.mark.parametrize(
    "options",
    [
        {"task": own.Preferences},
        {"task": f"{ROOT}/recipes/consistency.py:Consistent"},
        {"model": f"{ROOT}/recipes/experts.py:Mixture"},
        {"model": MostlyFrozen},
    ],
    ids=["Preferences", "Consistent", "Mixture", "MostlyFrozen"],
)
def test_tasks_added_losses_and_frozen_weights_follow_numpy(train, device, options):
    settings = QUICK | {"dropout": 0, "kv_heads": 1, "valid_every": 2, "precision": device.precision}
    train("cuda", 1, settings, **options)
    found, expected = train("cuda", 2, {}, **options), train("cpu", 2, settings, "cpu", **options)
    for key in ("loss", "grad_norm", "valid_loss"):
        ours, theirs = ([line[key] for line in read_log(run) if key in line] for run in (found, expected))
        assert ours and ours == pytest.approx(theirs, rel=10 * CLOSE[device.precision]), key
