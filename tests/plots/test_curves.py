import json
import math
import shutil
import warnings

import numpy as np
import pytest

import minitransformer
from minitransformer import UserError
from minitransformer.plots import plot_runs, save_figure
from tests.helpers import read_log, write_lines


def entry(step, loss=2.0):
    """100 tokens and half a second a step."""
    return {
        "step": step,
        "loss": loss,
        "learning_rate": step / 1e3,
        "target_tokens": 100 * step,
        "seconds": step / 2,
    }


def make_run(folder, entries):
    folder.mkdir(parents=True, exist_ok=True)
    write_lines(folder / "log.jsonl", map(json.dumps, entries))
    return folder


def curves(figure):
    """{panel: [the points of each line]}"""
    return {
        axes.get_title("left"): [line.get_xydata().tolist() for line in axes.lines] for axes in figure.axes
    }


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


@pytest.mark.parametrize(("x", "unit"), [("steps", 1), ("tokens", 100), ("minutes", 1 / 120)])
def test_the_panels_hold_the_log(tmp_path, x, unit):
    entries = [entry(2, 5.0), entry(4, 4.0), {"step": 4, "valid_loss": 4.5}, entry(6, 3.5) | {"seconds": 3}]
    drawn = curves(plot_runs([make_run(tmp_path, entries)], x))
    expected = {
        "Training loss": [(2, 5.0), (4, 4.0), (6, 3.5)],
        "Validation loss": [(4, 4.5)],
        "Learning rate": [(2, 0.002), (4, 0.004), (6, 0.006)],
        "Speed": [(2, 200), (4, 200), (6, 200)],
    }
    for panel, points in expected.items():
        np.testing.assert_allclose(drawn[panel], [np.array(points) * (unit, 1)])


def test_a_resumed_run_is_one_curve_with_its_change_marked(corpus, run_copy):
    minitransformer.train(corpus, run_copy, {"lr_scale": 0.1}, steps=122, resume=True, progress=False)
    figure = plot_runs(run_copy / "model")
    raw, _, change = curves(figure)["Training loss"]
    assert raw == [[line["step"], line["loss"]] for line in read_log(run_copy) if "loss" in line]
    assert (len(raw), change[0][0], legend(figure)) == (122, 120, ["run", "settings changed"])


def test_steps_that_were_taken_twice_skipped_or_not_finite(tmp_path):
    entries = [
        entry(1),
        entry(2, 9.0),
        entry(2, 3.0),
        {"step": 3, "skipped": True},
        entry(4, math.inf),
        entry(5),
    ]
    figure = plot_runs([make_run(tmp_path, entries)])
    loss, skipped = curves(figure)["Training loss"]
    np.testing.assert_equal(loss, [[1, 2], [2, 3], [4, math.nan], [5, 2]])
    assert [x for x, _ in skipped] == [3] and legend(figure)[1:] == ["skipped step"]


def test_one_line_is_a_visible_point_and_no_validation_is_said(tmp_path):
    with warnings.catch_warnings(action="error"):
        figure = plot_runs([make_run(tmp_path, [entry(1)])])
        save_figure(figure, tmp_path / "a.png")
    loss, validation, *_ = figure.axes
    assert loss.lines[0].get_marker() == "o" and loss.get_xlim()[0] < 1 < loss.get_xlim()[1]
    assert [text.get_text() for text in validation.texts] == ["no validation is logged"]


def test_a_long_log_is_thinned_but_keeps_its_spike_and_its_level(tmp_path):
    entries = [entry(step, 50 if step == 43_210 else 2 + (-1) ** step / 2) for step in range(1, 100_001)]
    raw, mean = map(np.array, curves(plot_runs([make_run(tmp_path, entries)]))["Training loss"])
    assert len(raw) <= 2000 and [43_210, 50] in raw.tolist() and raw[[0, -1], 0].tolist() == [1, 100_000]
    assert abs(mean[mean[:, 0] > 100, 1] - 2).max() < 0.05


@pytest.mark.parametrize(
    "resaved",
    [
        lambda text: (text + '{"step": 3, "lo').encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\n\n").encode("utf-16"),
        lambda text: text.rstrip().encode(),
        lambda text: text.encode() + bytes(100),
    ],
    ids=["still being written", "BOM and CRLF", "UTF-16", "no last newline", "after a power cut"],
)
def test_a_log_reads_the_same_however_it_is_saved(tmp_path, caplog, resaved):
    log = make_run(tmp_path, [entry(1, 3.0), entry(2)]) / "log.jsonl"
    log.write_bytes(resaved(log.read_text()))
    assert curves(plot_runs([tmp_path]))["Training loss"] == [[[1, 3], [2, 2]]] and not caplog.records


def test_damaged_lines_and_runs_with_no_steps_are_named(tmp_path, caplog):
    run = make_run(tmp_path / "a", [entry(1), [], entry(3), entry(4, "high")])
    figure = plot_runs([run, make_run(tmp_path / "b", [])])
    assert curves(figure)["Training loss"] == [[[1, 2], [3, 2]]] and legend(figure) == ["a"]
    damaged, empty = caplog.messages
    assert "line 2 (and 1 more)" in damaged and str(tmp_path / "b") in empty


def test_each_run_has_a_colour_and_a_name_of_its_own(tmp_path, monkeypatch):
    names = ["a/run", "b/run", "_old", "$^$", "नमस्ते"]
    runs = [make_run(tmp_path / name, [entry(1, loss)]) for loss, name in enumerate(names, 1)]
    monkeypatch.chdir(runs[0])
    with warnings.catch_warnings(action="error"):
        figure = plot_runs([*runs, "."])
        svg = save_figure(figure, tmp_path / "a.svg").read_text(encoding="utf-8")
    assert legend(figure) == names and all(f">{name}</text>" in svg for name in names)
    assert curves(figure)["Training loss"] == [[[1, loss]] for loss in range(1, 6)]
    colours = [line.get_color() for line in figure.axes[0].lines]
    assert colours == [line.get_color() for line in figure.legends[0].get_lines()] and len(set(colours)) == 5


def test_a_run_that_blew_up_does_not_flatten_the_others(tmp_path):
    calm, wild = (make_run(tmp_path / str(loss), [entry(1), entry(2, loss)]) for loss in (3, 1e6))
    assert 3 < plot_runs([calm]).axes[0].get_ylim()[1] < plot_runs([calm, wild]).axes[0].get_ylim()[1] == 4


def test_what_cannot_be_plotted_is_named(trained, tmp_path):
    model = shutil.copytree(trained / "model", tmp_path / "model")
    bare = make_run(tmp_path / "bare", [{"step": 1, "loss": 2}])
    assert curves(plot_runs([bare]))["Training loss"] == [[[1, 2]]]
    for arguments, message in [
        (([model],), "is a model, which keeps no log"),
        (([trained / "checkpoints"],), "holds no log.jsonl"),
        (([model / "config.json"],), "is not a run's log"),
        (([make_run(tmp_path / "new", [])],), "no training step is logged"),
        (([],), "at least one run"),
        (([bare], "tokens"), "does not count tokens"),
        (([bare], "hours"), "choose steps, tokens or minutes"),
    ]:
        with pytest.raises(UserError, match=message):
            plot_runs(*arguments)


@pytest.mark.parametrize("losses", [(0.001, 0.6, 0.3), (0.5, -1.0, -4.0)], ids=["rising", "negative"])
def test_the_log_of_any_task_is_drawn_whole_and_with_no_unit(tmp_path, caplog, losses):
    training = [entry(step, loss) | {"balance": 9.0} for step, loss in enumerate(losses, 1)]
    validation = [{"step": step, "valid_loss": loss, "valid_f1": 80.0} for step, loss in enumerate(losses, 1)]
    figure = plot_runs([make_run(tmp_path, training + validation)])
    for axes in figure.axes[:2]:
        assert tuple(axes.lines[0].get_ydata()) == pytest.approx(losses) and axes.get_ylabel() == ""
        assert axes.get_ylim()[0] <= min(losses) and max(losses) <= axes.get_ylim()[1]
    assert not caplog.records


def test_a_cross_entropy_is_in_nats(trained):
    assert [axes.get_ylabel() for axes in plot_runs([trained]).axes[:2]] == ["nats per token"] * 2
