import dataclasses

import pytest

import minitransformer
from minitransformer import Adam, Transformer, UserError
from minitransformer.data import Vocabulary
from minitransformer.stored.models import StoredModel
from minitransformer.training import average
from minitransformer.training.checkpoints import take_checkpoint
from minitransformer.training.optimiser_state import OptimiserState
from minitransformer.training.progress import Progress


def add_checkpoint(run, step, value, vocabulary=None, **changes):
    current = minitransformer.load(run)
    model = Transformer(dataclasses.replace(current.model.config, **changes))
    model.weights.data[:] = value
    stored = StoredModel.of(model, vocabulary or current.vocabulary)
    take_checkpoint(run, stored, OptimiserState(Adam, model), Progress(step))()


def test_1_and_3_average_to_2_everywhere(run_copy, tmp_path):
    add_checkpoint(run_copy, 200, 1)
    add_checkpoint(run_copy, 1000, 3)
    (run_copy / "model/model.safetensors").unlink()  # the checkpoints are enough
    assert average(run_copy, tmp_path / "mean", last=2) == [200, 1000]
    assert (minitransformer.load(tmp_path / "mean").model.weights.data == 2).all()


@pytest.mark.parametrize("what", ["d_ff", "vocabulary"])
def test_checkpoints_that_differ_are_refused(run_copy, tmp_path, what):
    add_checkpoint(run_copy, 200, 1, **{what: 7 if what == "d_ff" else Vocabulary.learn(["other text"], 300)})
    add_checkpoint(run_copy, 300, 3)
    with pytest.raises(UserError, match=f"differ in .*{what}"):
        average(run_copy, tmp_path / "mean", last=2)
    assert not (tmp_path / "mean").exists()


@pytest.mark.parametrize("last", [0, 4])
def test_asking_for_checkpoints_that_are_not_there(trained, tmp_path, last):
    with pytest.raises(UserError, match="has 3: use --last 1 to 3"):
        average(trained, tmp_path / "mean", last)
