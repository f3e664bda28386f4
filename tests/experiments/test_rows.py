import math

import numpy as np
import pytest

from minitransformer import Adam, Config, Transformer, UserError
from minitransformer.experiments.rows import BASELINES, chosen_rows, table_rows
from minitransformer.model.config import ARCHITECTURE
from minitransformer.scoring.noise import noise_margin
from tests.helpers import random_batch

# Table 3 again, in its own columns: N, d_model, d_ff, h, d_k, d_v, dropout, smoothing.
PAPER = {
    "baseline":              (6, 512, 2048, 8, 64, 64, 0.1, 0.1),
    "A-heads-1":             (6, 512, 2048, 1, 512, 512, 0.1, 0.1),
    "A-heads-4":             (6, 512, 2048, 4, 128, 128, 0.1, 0.1),
    "A-heads-16":            (6, 512, 2048, 16, 32, 32, 0.1, 0.1),
    "A-heads-32":            (6, 512, 2048, 32, 16, 16, 0.1, 0.1),
    "B-d_k-16":              (6, 512, 2048, 8, 16, 64, 0.1, 0.1),
    "B-d_k-32":              (6, 512, 2048, 8, 32, 64, 0.1, 0.1),
    "C-layers-2":            (2, 512, 2048, 8, 64, 64, 0.1, 0.1),
    "C-layers-4":            (4, 512, 2048, 8, 64, 64, 0.1, 0.1),
    "C-layers-8":            (8, 512, 2048, 8, 64, 64, 0.1, 0.1),
    "C-d_model-256":         (6, 256, 2048, 8, 32, 32, 0.1, 0.1),
    "C-d_model-1024":        (6, 1024, 2048, 8, 128, 128, 0.1, 0.1),
    "C-d_ff-1024":           (6, 512, 1024, 8, 64, 64, 0.1, 0.1),
    "C-d_ff-4096":           (6, 512, 4096, 8, 64, 64, 0.1, 0.1),
    "D-dropout-0.0":         (6, 512, 2048, 8, 64, 64, 0.0, 0.1),
    "D-dropout-0.2":         (6, 512, 2048, 8, 64, 64, 0.2, 0.1),
    "D-label_smoothing-0.0": (6, 512, 2048, 8, 64, 64, 0.1, 0.0),
    "D-label_smoothing-0.2": (6, 512, 2048, 8, 64, 64, 0.1, 0.2),
    "E-positions-learned":   (6, 512, 2048, 8, 64, 64, 0.1, 0.1),
    "big":                   (6, 1024, 4096, 16, 64, 64, 0.3, 0.1),
}  # fmt: skip
COLUMNS = "layers", "d_model", "d_ff", "heads", "d_k", "d_v", "dropout", "label_smoothing"

each_row = pytest.mark.parametrize("row", table_rows("base"), ids=lambda row: row.name)


def formula(name, vocabulary=37_000):
    layers, d, d_ff, heads, d_k, d_v, *_ = PAPER[name]
    attention, feed_forward, norm = 2 * d * heads * (d_k + d_v), 2 * d * d_ff + d_ff + d, 2 * d
    positions = 512 * d if name.startswith("E") else 0
    return vocabulary * d + positions + layers * (3 * attention + 2 * feed_forward + 5 * norm)


def test_base_has_all_the_papers_rows():
    assert [row.name for row in table_rows("base")] == list(PAPER)
    big, preset = table_rows("base")[-1].config(Config()), Config.preset("big")
    assert not big.differences(preset).keys() & {*ARCHITECTURE, *COLUMNS}


@each_row
def test_a_row_of_base_has_the_papers_settings_and_its_formulas_count(row):
    config = row.config(Config())
    assert tuple(getattr(config, key) for key in COLUMNS) == PAPER[row.name]
    assert Transformer.count_parameters(config) == formula(row.name)
    if row.paper.million_parameters and row.name != "big":  # the 2017 code's table has 40,960 rows
        assert formula(row.name, 40_960) / 1e6 == pytest.approx(row.paper.million_parameters, abs=0.6)


@pytest.mark.long
@each_row
def test_a_row_of_base_builds_and_takes_a_step(row):
    model, batch = Transformer(row.config(Config())), random_batch(0, (4, 3), (3, 2), 37_000)
    assert model.weights.data.size == formula(row.name)
    before = model.loss(*batch).smoothed.item()
    model.loss(*batch, key=(0, 1, 0)).smoothed.backward()
    Adam(model.weights).step(1e-5)
    assert model.loss(*batch).smoothed.item() < before < math.inf


@pytest.mark.parametrize("preset", BASELINES)
def test_each_small_row_moves_the_way_that_the_papers_does(preset):
    baseline, rows = Config(**BASELINES[preset]), table_rows(preset)
    assert len({row.config(baseline) for row in rows}) == len(rows) == {"toy": 18, "lm": 19}.get(preset, 20)
    for row in rows:
        for key in row.change.keys() - {"positions"}:
            ours, papers = row.change[key], row.paper_change[key]
            assert np.sign(ours - getattr(baseline, key)) == np.sign(papers - getattr(Config(), key))
        if row.group == "A":
            assert Transformer.count_parameters(row.config(baseline)) == Transformer.count_parameters(
                baseline
            )


@pytest.mark.parametrize("names", ["B,E", "e, b", ["B", "E"], ["E,B-d_k-8", "b-D_K-16", "E"]])
def test_rows_are_chosen_by_group_or_name_and_always_with_the_baseline(names):
    found = [row.name for row in chosen_rows("tiny", names)]
    assert found == ["baseline", "B-d_k-8", "B-d_k-16", "E-positions-learned"]


@pytest.mark.parametrize("names", ["A,F", "", ","])
def test_an_unknown_row_is_refused(names):
    with pytest.raises(UserError, match=r"there is no row .*--rows A,E"):
        chosen_rows("tiny", names)


@pytest.mark.parametrize(("seeds", "runs"), [(2, 1), (3, 1), (5, 3), (16, 1)])
def test_a_change_that_does_nothing_leaves_the_margin_1_time_in_20(seeds, runs):
    trials = np.random.default_rng(0).normal(20, 3, (3000, seeds + runs))
    beyond = [
        abs(trial[seeds:].mean() - trial[:seeds].mean()) > noise_margin(trial[:seeds].tolist(), runs)
        for trial in trials
    ]
    assert np.mean(beyond) == pytest.approx(0.05, abs=0.012)
    assert noise_margin([20.0]) is None
