"""Published models are models like ours."""

import hashlib
import json
import os
import shutil
import subprocess
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import minitransformer
from minitransformer.data import prepare_files
from minitransformer.plots import attention_of
from tests.helpers import (
    PROGRAM,
    ROOT,
    python_path,
    read_log,
    toy_pairs,
    weights_of,
    write_lines,
    write_sides,
)
from tests.pretrained.published import edit_config

pytestmark = pytest.mark.extras


@pytest.fixture
def prepared(cli, tmp_path):
    def prepare(folder, kind):
        source, target = write_sides(tmp_path / "pairs", toy_pairs(300))
        given = (
            ["text", "--train", source]
            if kind == "gpt2"
            else ["files", "--train", source, target, "--pair", "en-fr"]
        )
        assert cli("prepare", *given, "--vocab-from", folder, "--out", tmp_path / "data").status == 0
        return tmp_path / "data"

    return prepare


@pytest.mark.parametrize("kind", ["t5", "flan", "gpt2"])
def test_fine_tuning_resumes_exactly_and_every_command_takes_the_run(cli, tiny, prepared, tmp_path, kind):
    data, start = prepared(tiny[kind], kind), ["--init-from", tiny[kind], "--set", "lr_scale=2"]
    for run, flags in [
        ("whole", [*start, "--steps", 8]),
        ("run", [*start, "--steps", 8, "--stop-after", 3]),
        ("run", []),
    ]:
        done = cli("train", data, "--out", tmp_path / run, "--resume", "--threads", 1, *flags)
        assert done.status == 0 and "differ" not in done.err, done.err
    run = tmp_path / "run"
    assert (
        weights_of(run) == weights_of(tmp_path / "whole")
        and read_log(run)[-2]["loss"] < read_log(run)[0]["loss"]
    )
    assert cli("average", run, "--last", 2, "--out", tmp_path / "mean").status == 0
    for model in (tiny[kind], run, tmp_path / "mean"):
        assert json.loads(cli("info", model, "--json").out)["class"] == ("GPT2" if kind == "gpt2" else "T5")
        scores = json.loads(cli("evaluate", model, data, "--split", "valid", "--beam", 1, "--json").out)
        assert ("perplexity" if kind == "gpt2" else "bleu") in scores
        assert cli("attention", model, "A dog sings.", "--out", tmp_path / "a.html").status == 0
    assert "add --format transformers" in cli("export", run, "--out", tmp_path / "x").err
    if kind != "gpt2":
        assert "".join(attention_of(run, "A dog.").source_pieces).startswith(
            "▁translate▁English▁to▁French:▁A▁dog"
        )


def test_a_pair_is_an_instruction_and_only_for_t5(cli, tiny):
    loaded = minitransformer.load(tiny["t5"], pair="en-fr")
    assert loaded.vocabulary.decode(loaded.model.trained_on.prefix) == "translate English to French:"
    assert "translates only en-de" in cli("translate", "en-de-tiny", "--pair", "en-fr").err
    assert "minitransformer generate" in cli("translate", tiny["gpt2"]).err


def test_t5_scores_only_in_languages_that_it_is_told(cli, tiny, tmp_path):
    t5, text = tiny["t5"], ["A dog sings."]
    plain, named = (
        [write_lines(tmp_path / name, text) for name in names] for names in ("ab", ["x.en", "x.fr"])
    )
    data = prepare_files(
        tmp_path / "data", plain, test=plain, vocabulary=minitransformer.load(t5).vocabulary
    ).folder
    for command in (["score-pairs", t5, *plain], ["evaluate", t5, data]):
        assert "add --pair" in (done := cli(*command)).err and not done.out
        assert cli(*command, "--pair", "en-fr").status == 0
    with pytest.raises(minitransformer.UserError, match="pair="):
        minitransformer.load(t5).score_pairs([("A", "B")])
    french, german = (cli("score-pairs", t5, *plain, "--pair", pair).out for pair in ("en-fr", "en-de"))
    assert cli("score-pairs", t5, *named).out == french != german

    greedy = "--temperature", 0, "--tokens", 9
    told, typed = (
        cli("generate", t5, *words, *greedy).out.partition("\n")[2]
        for words in ([*text, "--pair", "en-fr"], [f"translate English to French: {text[0]}"])
    )
    assert told == typed

    pages = [tmp_path / f"{pair}.html" for pair in ("en-fr", "en-de")]
    for page in pages:
        cli("attention", t5, *text, "--translation", "Ein", "--pair", page.stem, "--out", page)
    assert pages[0].read_bytes() != pages[1].read_bytes()


def test_an_instruction_that_is_typed_is_not_doubled(tiny):
    loaded, typed = minitransformer.load(tiny["t5"], pair="en-fr"), "translate English to French: A dog."
    assert loaded.n_best([typed], 2, warn=False) == loaded.n_best(["A dog."], 2, warn=False)
    assert loaded.score_pairs([(typed, "Ein")]) == loaded.score_pairs([("A dog.", "Ein")])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (partial(edit_config, model_type="bart"), "has the architecture bart: give a model of t5, gpt2"),
        (partial(edit_config, activation_function="mish"), "activation_function=mish: give one with"),
        (partial(edit_config, scale_attn_weights=False), "scale_attn_weights=False"),
        (partial(edit_config, scale_attn_by_inverse_layer_idx=True), "scale_attn_by_inverse_layer_idx=True"),
        (partial(edit_config, tie_word_embeddings=False), "tie_word_embeddings=False"),
        (partial(edit_config, num_attention_heads=2), "num_attention_heads=2"),
        (partial(edit_config, quantization_config={"bits": 8}), "quantization_config="),
        (partial(edit_config, n_head=None), "lacks 'n_head'"),
        (partial(edit_config, n_layer=3), "lacks 'h.2.ln_1.weight'"),
        (partial(edit_config, vocab_size=9), "and the model 9"),
        (
            lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"),
            "lacks model.safetensors",
        ),
        (lambda folder: (folder / "tokenizer.json").unlink(), "lacks tokenizer.json"),
        (lambda folder: os.truncate(folder / "model.safetensors", 5000), "model.safetensors is damaged"),
        (lambda folder: os.truncate(folder / "tokenizer.json", 50), "is no tokeniser"),
    ],
)
def test_a_faulty_folder_gets_one_line(cli, tiny, tmp_path, damage, message):
    damage(shutil.copytree(tiny["gpt2"], tmp_path / "model"))
    done = cli("generate", tmp_path / "model", "A")
    assert done.status == 1 and message in done.err and done.err.count("\n") == 1, done.err


def test_a_name_is_downloaded_only_after_saying_so_and_a_mistyped_path_never(tmp_path):
    asked = []

    class Empty(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    (tmp_path / "runs").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Empty, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "cache"),
        }
        variables |= {"PYTHONPATH": python_path(ROOT), "NO_PROXY": "127.0.0.1"}

        def error_of(model):
            command = [*PROGRAM, "generate", model, "A"]
            return subprocess.run(
                command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True
            ).stderr

        assert error_of("runs/typo").startswith("error: there is no model at runs/typo") and not asked
        first, *_, last = error_of("owner/model").splitlines()
        server.shutdown()
    assert "there is no folder owner/model here" in first and "cannot be downloaded" in last and asked


def test_a_first_download_is_one_line_and_one_bar(tiny, tmp_path):
    files = {path.name: path.read_bytes() for path in Path(tiny["flan"]).iterdir()}  # it has several shards
    files["model_old.safetensors"], fetched = b"not for us", set()
    hashes, commit = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}, "0" * 40

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            name, about = self.path.rpartition("/")[2], {"id": "owner/model", "sha": commit}
            about["siblings"] = [{"rfilename": name} for name in files]
            tree = [
                {"type": "file", "path": name, "size": len(files[name]), "oid": hashes[name]}
                for name in files
            ]
            body = files.get(name) or json.dumps(tree if "/tree/" in self.path else about).encode()
            fetched.add(name)
            self.send_response(200)
            for header in {
                "Content-Length": len(body),
                "ETag": hashes.get(name),
                "X-Repo-Commit": commit,
            }.items():
                self.send_header(*header)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    on_a_terminal = (
        "import sys; sys.stderr.isatty = lambda: True; from minitransformer.cli import main; main()"
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        variables |= {"PYTHONPATH": python_path(ROOT), "NO_PROXY": "127.0.0.1"}
        command = [PROGRAM[0], "-c", on_a_terminal, "info", "owner/model"]
        first, again = (
            subprocess.run(command, env=os.environ | variables, capture_output=True) for _ in "12"
        )
        server.shutdown()
    line, bar = first.stderr.removesuffix(b"\n").split(b"\n")
    assert b"is downloaded" in line and bar.startswith(b"\r") and b"T5" in first.stdout and not again.stderr
    assert files.keys() - fetched == {"model_old.safetensors"}
