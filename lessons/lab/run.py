"""One run of the library's model: the loop of lesson 09, and what the page shows of it."""

import random
from typing import Any

import numpy as np

from autograd import Array, no_grad
from lab.settings import FOR_EXPERIMENT, FOR_TASK, SETTINGS, TEXT
from lab.tasks import DIGITS, TASKS, Example, Tokens, signs
from minitransformer import Config, DecoderOnly, UserError
from minitransformer.data.symbols import END, PAD, START
from minitransformer.training.choice import configured_optimiser
from minitransformer.training.schedule import scheduled_rate

SYMBOLS = ["<pad>", "<unk>", "<s>", "</s>"]
TESTS, SAMPLES = 40, 4  # examples that are scored, and that are shown
LONGEST_INPUT = 40  # tokens
# The page and the task decide the first five. The others are for the full trainer.
UNUSED_SETTINGS = """seed vocab_size symbols labels chat_template precision piece_tokens length_groups
    softmax_sample patience log_every valid_every save_every keep_checkpoints fit_to_corpus choose_alpha"""


class Run:
    def __init__(self, task: str, seed: int) -> None:
        self.task = TASKS[task]
        self.is_text = self.task.model is DecoderOnly
        rng = random.Random("the same for every seed")
        examples = [self.task.draw(rng) for _ in range(500)]
        found = TEXT if self.is_text else [token for pair in examples for side in pair for token in side]
        self.tokens = [*SYMBOLS, *sorted(set(found))]
        self.id_of = {token: number for number, token in enumerate(self.tokens)}
        self.tests = examples[:TESTS]

        if twice := SETTINGS.keys() & FOR_TASK.get(task, {}).keys():
            raise UserError(f"{min(twice)} is in both SETTINGS and FOR_TASK: keep one of them")
        settings = SETTINGS | FOR_TASK.get(task, {}) | FOR_EXPERIMENT
        if unused := settings.keys() & UNUSED_SETTINGS.split():
            raise UserError(f"the setting {min(unused)} would do nothing in the lab: leave it out")
        self.config = Config.of(settings | {"vocab_size": len(self.tokens), "seed": seed})
        self.model = self.task.model(self.config)
        self.optimiser = configured_optimiser(self.config)(self.model.weights)
        self.rng, self.step = random.Random(seed), 0

    def train_step(self) -> float:
        self.step += 1
        loss = self.model.loss(*self.arrays(self.batch()), key=(self.config.seed, self.step))
        mean_loss = loss.smoothed / loss.tokens
        if not np.isfinite(mean_loss.item()):
            raise UserError(
                f"the loss is not finite at step {self.step}: look at the edit, or lower lr_scale"
            )
        self.optimiser.zero_grad()
        mean_loss.backward()
        gradient = self.model.weights.grad
        if self.config.clip_norm and (length := np.linalg.norm(gradient)) > self.config.clip_norm:
            gradient *= self.config.clip_norm / length
        self.optimiser.step(scheduled_rate(self.config, self.step, self.config.steps))
        return mean_loss.item()

    def batch(self) -> list[Example]:
        examples, tokens = [], 0
        while tokens < self.config.batch_tokens:
            example = self.task.draw(self.rng)
            if self.is_text or example not in self.tests:  # a text is learned by heart
                examples.append(example)
                tokens += len(example[1]) + 1
        return examples

    def arrays(self, examples: list[Example]) -> tuple[Array, Array]:
        """The source (B, S) and the target (B, T)."""
        sources, targets = zip(*examples, strict=True)
        return self.ids(list(sources)), self.ids(list(targets))

    def ids(self, rows: list[Tokens]) -> Array:
        ids = [[*map(self.id_of.__getitem__, row), *[END] * (not self.is_text)] for row in rows]
        longest = max(map(len, ids))
        return np.array([row + [PAD] * (longest - len(row)) for row in ids])

    def outputs(self, sources: list[Tokens], limit: int) -> list[Tokens]:
        """By greedy search. It has no cache, so that an edit need not allow for one."""
        columns = [np.full(len(sources), START)]
        with no_grad():
            state = self.model.first_state(self.ids(sources), cached=False)
            for _ in range(limit):
                logits, state = self.model.step(state, columns[-1])
                columns.append(END + logits[:, END:].argmax(-1))  # the symbols before END are never written
        rows = np.column_stack(columns[1:]).tolist()
        return [[self.tokens[token] for token in row[: [*row, END].index(END)]] for row in rows]

    def examine(self) -> dict[str, Any]:
        """How many outputs are exactly right, a few of them, and the attention in the first example."""
        _, targets = self.arrays(self.tests)
        outputs = self.outputs([source for source, _ in self.tests], targets.shape[1])
        samples = [(*example, output) for example, output in zip(self.tests, outputs, strict=True)]
        return {
            "right": sum(target == output for _, target, output in samples),
            "tests": TESTS,
            "samples": samples[:SAMPLES],
            "attention": self.attention(self.tests[0]),
        }

    def try_input(self, text: str) -> dict[str, Any]:
        source = self.task.split(text)
        if not 0 < len(source) <= LONGEST_INPUT:
            example = self.task.space.join(self.tests[0][0])
            raise UserError(f"give 1 to {LONGEST_INPUT} tokens, such as {example!r}")
        for token in [token for token in source if token not in self.id_of][:1]:
            known = " ".join(self.tokens[len(SYMBOLS) :])
            raise UserError(f"the model has never seen {token!r}. It knows these: {known}")
        (output,) = self.outputs([source], len(self.tests[0][1]) if self.is_text else len(source) + 4)
        is_new_length = self.task.split is signs and len(source) != DIGITS
        note = f"It has only seen lists of exactly {DIGITS} digits." if is_new_length else ""
        return {"output": output, "note": note, "attention": self.attention((source, output))}

    def attention(self, example: Example) -> dict[str, Any]:
        """As plots/page.js takes it: for each kind, the labels, and weights (layers, H, queries, keys)."""
        arrays = self.arrays([example])
        source, target = ([self.tokens[token].replace(" ", "␣") for token in ids[0]] for ids in arrays)
        kinds = {
            "encoder": ("encoder.{}.self_attention", source, source),
            "decoder": ("decoder.{}.self_attention", target, ["<s>", *target[:-1]]),
            "cross": ("decoder.{}.cross_attention", target, source),
        }
        if self.is_text:
            kinds = {"decoder": ("decoder.{}.self_attention", text := source + target[:-1], text)}
        found, shown = self.model.attention_weights(*arrays), {}
        for kind, (name, queries, keys) in kinds.items():
            layers = [found.get(name.format(n), []) for n in range(self.config.depths[kind != "encoder"])]
            shape = 1, self.config.heads, len(queries), len(keys)
            if all(np.shape(layer) == shape for layer in layers):  # an edit may give none
                thousandths = np.rint(1000 * np.nan_to_num(np.stack(layers)).clip(0, 1)).astype(int)
                shown[kind] = {"queries": queries, "keys": keys, "thousandths": thousandths.ravel().tolist()}
                shown[kind]["layers"] = len(layers)
        return shown
