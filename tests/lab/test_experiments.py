"""The lab's Python, outside a browser: each task is learned, and each experiment shows what it says."""

import json
import subprocess
import sys

import numpy as np
import pytest
from lab.experiments import EXPERIMENTS, LAYERS, SETTINGS
from lab.tasks import TASKS
from publishing.lab import editors_files, sources

FILES = editors_files()
SEEDS = range(8)

# With only the packages that a browser has.
SERVE = """
import sys
sys.dont_write_bytecode = True
sys.modules.update(dict.fromkeys("matplotlib regex safetensors sentencepiece threadpoolctl tqdm".split()))
from lab.worker import answer
for line in sys.__stdin__:
    print(answer(line), flush=True)
"""


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for name, content in sources().items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

    def ask(*request):
        print(json.dumps(request), file=worker.stdin, flush=True)
        reply = json.loads(worker.stdout.readline())
        return reply.get("error") or reply["value"]

    with subprocess.Popen([sys.executable, "-c", SERVE], cwd=folder, **pipes) as worker:
        yield ask


def train(ask, files, task, seed):
    """The losses, and the first and the last look at the model."""
    ask("load", files)
    steps, losses, looks = ask("start", task, seed)["steps"], [], []
    while len(losses) < steps:
        looks.append(ask("train"))
        losses += looks[-1]["losses"]
    return looks[-1] | {"loss": np.mean(losses[-10:]), "losses": losses, "first": looks[0]}


def weights(look, kind):
    found = look["attention"][kind]
    return np.reshape(found["thousandths"], (-1, len(found["queries"]), len(found["keys"]))) / 1000


def sharpness(look):
    return weights(look, "encoder").max(-1).mean()


def from_the_input(look):
    return np.mean([token in source for source, _, output in look["samples"] for token in output]) > 0.85


SHOWS = {
    "scale": lambda base, it: (
        sharpness(it["first"]) > 2 * sharpness(base["first"]) and it["loss"] > 2 * base["loss"]
    ),
    "positions": lambda base, it: it["loss"] > 1 and it["right"] <= 2 and from_the_input(it),
    "mask": lambda base, it: (
        it["loss"] < 0.05 and it["right"] <= 2 and np.triu(weights(it, "decoder"), 1).max() > 0.5
    ),
    "residual": lambda base, it: 1.8 < it["loss"] < 2.5,
    "heads": lambda base, it: it["loss"] > 2 * base["loss"],
    "warmup": lambda base, it: it["loss"] > 0.7 and it["right"] <= 4,
}


@pytest.mark.long
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_an_experiment_shows_what_its_sentence_says_under_every_seed(ask, name):
    one = EXPERIMENTS[name]
    for seed in SEEDS:
        base, edited = (
            train(ask, files, one.task, seed) for files in (one.baseline(FILES), one.edited(FILES))
        )
        found = [(round(float(look["loss"]), 3), look["right"]) for look in (base, edited)]
        print(name, seed, found)
        assert base["loss"] < base["losses"][0] / 4 and SHOWS[name](base, edited), found


@pytest.mark.long
@pytest.mark.parametrize("task", TASKS)
def test_a_task_is_learned_under_every_seed(ask, task):
    assert min(train(ask, FILES, task, seed)["right"] for seed in SEEDS) >= 38


def test_each_experiments_edit_changes_the_losses(ask):
    def losses(files):
        ask("load", files)
        ask("start", one.task, 0)
        return ask("train")["losses"] + ask("train")["losses"][:1]

    for one in EXPERIMENTS.values():
        assert losses(one.baseline(FILES)) != losses(one.edited(FILES)), one.title


@pytest.mark.parametrize("task", TASKS)
def test_each_task_has_fitting_gradients_maps_and_takes_an_input(ask, task):
    look = train(ask, FILES | {SETTINGS: FILES[SETTINGS] + "FOR_EXPERIMENT = {'steps': 2}"}, task, 0)
    assert ask("check_gradients", task)["fits"]
    assert list(look["attention"]) == (["decoder"] if task == "text" else ["encoder", "decoder", "cross"])
    typed = TASKS[task].space.join(look["samples"][0][0])
    tried = ask("try_input", typed)
    assert np.allclose(weights(tried, "decoder").sum(-1), 1, atol=0.02)
    assert tried["output"][:3] == look["samples"][0][2][:3]


def test_a_gradient_that_a_layer_cuts_off_is_noticed(ask):
    ask("load", FILES | {LAYERS: FILES[LAYERS].replace("self.norm(x + ops", "self.norm(x.data + ops")})
    assert "the whole model does not fit" in ask("check_gradients", "reverse")["text"]


@pytest.mark.parametrize(
    "setting", [{"weight_decay": 50}, {"clip_norm": 1e-12}, {"optimiser": "muon"}], ids=str
)
def test_a_setting_takes_effect(ask, setting):
    def losses(more):
        text = f"{FILES[SETTINGS]}FOR_EXPERIMENT = {more | {'steps': 3}}"
        return train(ask, FILES | {SETTINGS: text}, "reverse", 0)["losses"]

    assert losses(setting)[-1] != pytest.approx(losses({})[-1], abs=1e-3)


@pytest.mark.parametrize(("key", "complaint"), [("seed", "would do nothing"), ("steps", "is in both")])
def test_a_setting_that_would_not_is_refused(ask, key, complaint):
    ask("load", FILES | {SETTINGS: f"{FILES[SETTINGS]}SETTINGS[{key!r}] = 5"})
    assert complaint in ask("start", "sort", 0)["text"]
