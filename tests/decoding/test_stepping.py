import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from autograd import no_grad
from minitransformer.data.symbols import END, START
from minitransformer.decoding.stepping import agree, next_token
from tests.helpers import random_batch, small_model


@pytest.mark.parametrize(("cached", "norm"), [(True, "post"), (True, "pre"), (False, "post")])
@given(data=st.data())
def test_rows_may_be_dropped_copied_and_reordered_at_will(cached, norm, data):
    model, source = small_model(norm=norm), random_batch().source
    with no_grad():
        owners, tokens, state = np.arange(3), np.full((3, 1), START), model.first_state(source, cached)
        for _ in range(4):
            found, state = next_token(model, state, tokens[:, -1])
            logits = model.logits(source[owners], np.roll(tokens, -1, axis=1)).data[:, -1]
            expected = logits - np.log(np.exp(logits).sum(1, keepdims=True))
            assert_allclose(found[:, END + 1 :], expected[:, END + 1 :], atol=1e-12)

            rows = np.array(data.draw(st.lists(st.integers(0, len(owners) - 1), min_size=1, max_size=7)))
            owners, state = owners[rows], state[rows]
            tokens = np.column_stack([tokens[rows], END + 1 + np.arange(len(rows))])
            held = [state.memory, *(k for k, _ in (state.cache.of_sources.values() if cached else ()))]
            assert {len(array) for array in held} == {len(set(owners))}


def test_nan_agrees_with_nothing_and_a_ruled_out_token_hides_nothing():
    model, good, nan = small_model(), np.array([1, -np.inf]), np.array([np.nan, -np.inf])
    assert agree(good + 1e-5, good, model)
    assert not any(agree(*pair, model) for pair in [(nan, good), (good, nan), (nan, nan), (good + 1, good)])
