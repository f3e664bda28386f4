"""The editor's files, and the one-click experiments. tests/lab/test_experiments.py holds each to its word."""

from typing import Any, NamedTuple

ATTENTION = "minitransformer/ops/attention.py"
POSITIONS = "minitransformer/model/positions.py"
LAYERS = "minitransformer/model/layers.py"
TRANSFORMER = "minitransformer/model/transformer.py"
SCHEDULE = "minitransformer/training/schedule.py"
SETTINGS = "lab/settings.py"

# The editor opens each at this text.
FILES = {
    ATTENTION: "    Forward, in three steps",
    POSITIONS: "",
    LAYERS: "class MultiHeadAttention",
    TRANSFORMER: "    def embed",
    SCHEDULE: "",
    SETTINGS: "",
}


class Experiment(NamedTuple):
    title: str
    task: str
    settings: dict[
        str, Any
    ]  # for the baseline too: so small a model gets by without much that a real one needs
    file: str
    old: str
    new: str
    see: str

    def baseline(self, files: dict[str, str]) -> dict[str, str]:
        lines = "".join(f'    "{key}": {value},\n' for key, value in self.settings.items())
        return _replaced(files, SETTINGS, "float] = {}", f"float] = {{\n{lines}}}") if lines else files

    def edited(self, files: dict[str, str]) -> dict[str, str]:
        return _replaced(self.baseline(files), self.file, self.old, self.new)


def _replaced(files: dict[str, str], name: str, old: str, new: str) -> dict[str, str]:
    if files[name].count(old) != 1:
        raise ValueError(f"an experiment in lessons/lab/experiments.py edits `{old}`, which {name} lacks")
    return files | {name: files[name].replace(old, new)}


EXPERIMENTS = {
    "scale": Experiment(
        "No √dₖ",
        "translate",
        {"d_model": 64, "heads": 1, "d_k": 128, "d_v": 32, "batch_tokens": 144, "steps": 200},
        ATTENTION,
        "scale = 1 / math.sqrt(q.shape[-1])",
        "scale = 1.0",
        "With keys of 128 numbers, unscaled scores saturate the softmax: "
        "attention turns sharp before it knows where to look, and the loss ends more than twice as high.",
    ),
    "positions": Experiment(
        "No positions",
        "reverse",
        {},
        TRANSFORMER,
        "return x + sinusoids(stop, self.config.d_model)[start:]",
        "return x",
        "Attention alone cannot tell the order of its keys, "
        "so the loss stays above 1, and the model learns which digits to write, but not in what order.",
    ),
    "mask": Experiment(
        "No causal mask",
        "reverse",
        {},
        TRANSFORMER,
        "keys <= queries[:, None]",
        "np.ones((len(queries), len(keys)), bool)",
        "The loss still falls to nearly 0, because the decoder reads the very token that it should predict, "
        "but with nothing to copy its outputs are wrong.",
    ),
    "residual": Experiment(
        "No residual",
        "sort",
        {"layers": 3, "steps": 120, "warmup": 30},
        LAYERS,
        "self.norm(x + ops.dropout(",
        "self.norm(ops.dropout(",
        "With no path around its sublayers, a model of three layers hardly learns: its loss stays near 2.",
    ),
    "heads": Experiment(
        "One head",
        "text",
        {"layers": 1, "steps": 300},
        SETTINGS,
        '"heads": 4',
        '"heads": 1',
        "The next letter depends on several before it, and one head can take only one average of them, "
        "so with as many weights its loss ends more than twice as high.",
    ),
    "warmup": Experiment(
        "No warm-up",
        "sort",
        {"layers": 3, "steps": 120, "warmup": 60, "lr_scale": 0.8},
        SCHEDULE,
        "step * warmup**-1.5",
        "warmup**-0.5",
        "The same peak rate, taken from the first step, does lasting harm: "
        "the loss sticks high, and hardly a list is sorted.",
    ),
}
