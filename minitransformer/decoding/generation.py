"""A language model goes on from a prompt, and is scored by how well it predicts a text."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from autograd import no_grad
from minitransformer.data.passages import with_line_breaks
from minitransformer.data.symbols import END, MAX_PASSAGE_TOKENS, START
from minitransformer.decoding.batches import Ids, padded
from minitransformer.decoding.likelihood import likelihoods, most_tokens
from minitransformer.decoding.sampling import check_sampling, draw
from minitransformer.decoding.searcher import not_finite
from minitransformer.decoding.stepping import next_token
from minitransformer.decoding.translator import Translator
from minitransformer.system.errors import UserError


def generate(
    loaded: Translator,
    prompt: str,
    tokens: int = 100,
    temperature: float = 1.0,
    top_k: int = 50,
    top_p: float = 1.0,
    seed: int | None = None,
) -> Iterator[str]:
    """The text after the prompt, piece by piece, up to an end symbol. A temperature of 0 is greedy search.

    A model with an encoder takes the prompt as its source.
    """
    check_generation(tokens, temperature, top_k, top_p, seed)
    model, (ids,) = loaded.model, loaded.vocabulary.encode_exactly([prompt])
    # A model that was trained here has seen a start symbol before every passage. A published one has not.
    context = [START] if model.has_source else [START] * (not ids or model.trained_on.steps > 0) + ids
    if len(ids) > (most := MAX_PASSAGE_TOKENS if model.has_source else model.context_length - 1):
        raise UserError(f"the prompt has {len(ids):,} tokens, and this model takes {most:,}: shorten it")
    if tokens > (room := model.context_length - len(context) + 1):
        raise UserError(f"this model has room for {room:,} tokens after the prompt: lower --tokens")
    how = (temperature, top_k, top_p) if temperature else (1.0, 1, 1.0)

    def drawn() -> Iterator[int]:
        rng, last = np.random.default_rng(seed), np.array(context[-1:])
        with no_grad():
            state = model.first_state(padded([tuple(ids) * model.has_source]))
            state = model.read(state, np.array([context[:-1]])) if context[:-1] else state
        for _ in range(tokens):
            with no_grad():  # but not while the caller has its turn
                log_p, state = next_token(model, state, last)
            if not math.isfinite(float(log_p.max())):
                raise not_finite(model)
            last, _ = draw(log_p, [rng.random()], *how)
            if last[0] == END:
                return
            yield int(last[0])

    def spelled() -> Iterator[str]:
        """A token's text depends on its neighbours: it may have no space, or be part of a character."""
        written = list(context)
        shown = len(loaded.vocabulary.spell(written[context[0] == START :]))
        for token in drawn():
            written.append(token)
            text = loaded.vocabulary.spell(written[context[0] == START :]).rstrip("\ufffd")
            yield text[shown:]
            shown = max(shown, len(text))

    return spelled()


def check_generation(tokens: int, temperature: float, top_k: int, top_p: float, seed: int | None) -> None:
    check_sampling(seed or 0, top_k=top_k)
    for name, value, good, wanted in [
        ("tokens", tokens, tokens > 0, "1 or more"),
        ("the temperature", temperature, 0 <= temperature < math.inf, "0 or more"),
        ("top-p", top_p, 0 < top_p <= 1, "above 0 and at most 1"),
    ]:
        if not good:
            raise UserError(f"{name} must be {wanted}, not {value}")


def perplexity(
    loaded: Translator, passages: str | Sequence[str], threads: int | None = None
) -> dict[str, float]:
    """It depends on the vocabulary. Bits a byte do not. Both count each passage's end symbol."""
    if loaded.model.has_source:
        raise UserError("a translator has no perplexity for a text alone: use score_pairs")
    texts = list(map(with_line_breaks, [passages] if isinstance(passages, str) else passages))
    pairs: list[tuple[Ids, Ids]] = [((), tuple(ids)) for ids in loaded.vocabulary.encode_exactly(texts)]
    if not pairs or max(len(ids) for _, ids in pairs) > (most := most_tokens(loaded.model)):
        problem = f"a text has over {most} tokens" if pairs else "there is no text"
        raise UserError(f"{problem}: give a list of passages, such as paragraphs")
    nats, tokens = map(sum, zip(*likelihoods(loaded.model, pairs, threads, progress=True), strict=True))
    size = sum(len(text.encode()) + 1 for text in texts)
    return {
        "perplexity": math.exp(-nats / tokens),
        "bits_per_byte": -nats / math.log(2) / size,
        "tokens": tokens,
    }
