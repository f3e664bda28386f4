import errno
import json
import os
import re
import subprocess
import sys

import pytest

import minitransformer
from minitransformer import Config
from tests.helpers import (
    PROGRAM,
    ROOT,
    SMALL,
    extras,
    python_path,
    read_log,
    run_program,
    set_flags,
    write_lines,
)

SENTENCES = ["The king hears a girl.", "", " ", "A big mouse sleeps."]


@pytest.mark.extras
def test_the_demo_gets_95_percent_exactly_right(tmp_path, cli):
    result = cli("demo", "--out", tmp_path)
    right, total = map(int, re.search(r"(\d+) of (\d+) exactly right", result.out).groups())
    assert right >= 0.95 * total
    assert minitransformer.load(tmp_path).translate(
        ["The cow sings because a man has helped the old dog."]
    ) == ["Die Kuh singt, weil ein Mann dem alten Hund geholfen hat."]
    assert cli("demo", "--out", tmp_path).out == result.out


def test_evaluate_equals_translate_and_score(trained, corpus, tmp_path, cli):
    model = tmp_path / "mean"
    assert cli("average", trained, "--last", 2, "--out", model).status == 0
    evaluated = json.loads(cli("evaluate", model, corpus.folder, "--json", "--output", tmp_path / "kept").out)
    cli("translate", model, "--input", corpus.folder / "test.source.txt", "--output", tmp_path / "hyp")
    scored = json.loads(cli("score", tmp_path / "hyp", corpus.folder / "test.target.txt", "--json").out)
    assert (evaluated.pop("seen_in_training"), scored.pop("seen_in_training")) == (0, None)  # whose output?
    assert scored["bleu"] > 0 and scored.items() <= evaluated.items()
    assert (tmp_path / "kept").read_bytes() == (tmp_path / "hyp").read_bytes()
    assert scored["signature"] in cli("evaluate", model, corpus.folder, "--split", "valid").out


def test_info(trained, corpus, cli):
    data, run, model = (
        json.loads(cli("info", path, "--json").out) for path in (corpus.folder, trained, trained / "model")
    )
    assert data["pairs"] == {"train": 200, "valid": 20, "test": 20}
    assert run["parameters"] == model["parameters"] == minitransformer.load(trained).model.weights.data.size
    assert (run["checkpoints"], model["config"]["d_model"]) == ([40, 80, 120], 32)
    assert "d_model: 32" in cli("info", trained).out


def test_set_overrides_a_toml_file_which_overrides_the_preset(corpus, tmp_path, cli):
    (file := tmp_path / "recipe.toml").write_text(
        'preset = "toy"\nlayers = 1\nd_ff = 10\nsteps = 2\n', "utf-8-sig"
    )
    result = cli(
        "train", "--set", "d_ff=12", corpus.folder, "--out", tmp_path / "run", "--config", file, "--seed", 4
    )
    assert (result.status, result.out, read_log(tmp_path / "run")[-1]["step"]) == (0, "", 2)
    given, planned = {"layers": 1, "d_ff": 12, "steps": 2, "seed": 4}, {"warmup": 1, "valid_every": 50}
    expected = Config.preset("toy", vocab_size=len(corpus.vocabulary), lr_scale=0.002667, **given | planned)
    assert minitransformer.load(tmp_path / "run").model.config == expected


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "required: COMMAND"),
        ("train {data} --out {new} --steps many", "invalid int"),
        ("train {data} --out {new} --set dropout", "KEY=VALUE"),
        ("train {data} --out {new} --set warm_up=3", "nearest is 'warmup'"),
        ("train {data} --out {new} --config {text}", "is not TOML"),
        ("train {data} --out {new} --set precision=int8", "auto or fp32"),
        ("train {data} --out {new} --gpus -2", "gpus must be 0 or more"),
        ("train {data} --out {text}", "text"),
        ("train {run} --out {new}", "not a prepared corpus"),
        ("prepare files --train {new} --out {new}", "there is no file"),
        ("prepare files --train {text} {text} {text} --out {new}", "not 3 files"),
        ("prepare files --train {data} --out {new}", "data"),
        ("translate {new}", "there is no model"),
        ("translate {data}", "holds no model"),
        ("translate {run} --input {new}", "new"),
        ("translate {run} --input {text} --output {text}", "would overwrite the input"),
        ("translate {run} --input {text} --output {new}/out", "out"),
        ("translate {run} --beam 0", "beam must be"),
        ("average {data} --out {new}", "no checkpoints"),
        ("info {text}", "no corpus, run or model"),
    ],
)
def test_a_mistake_gets_one_line(corpus, trained, tmp_path, cli, command, message):
    text = write_lines(tmp_path / "text", SENTENCES)
    places = {"data": corpus.folder, "run": trained, "new": tmp_path / "new", "text": text}
    result = cli(*(word.format(**places) for word in command.split()))
    assert result.status != 0 and not result.out and not places["new"].exists()
    assert result.err.startswith("error: ") and message in result.err and result.err.count("\n") == 1


def test_a_pipe_under_a_legacy_code_page_gives_a_line_for_each_line(trained):
    lines = [*SENTENCES, "今天 🐕\rb\u2028c"]
    legacy = os.environ | {"PYTHONIOENCODING": "ascii", "PYTHONUTF8": "0"}
    result = run_program("translate", trained, input="\r\n".join(lines).encode("utf-16"), env=legacy)
    assert result.stdout.decode().splitlines() == minitransformer.load(trained).translate(lines)
    assert not result.stdout.isascii() and result.returncode == 0


def test_a_pipe_is_answered_line_by_line_and_may_be_closed(trained):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*PROGRAM, "translate", trained], bufsize=0, **pipes) as process:
        process.stdin.write(b"A dog sleeps.\n")
        assert process.stdout.readline().strip()
        process.stdout.close()
        process.stdin.write(b"A cat sleeps.\n")
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("command", ["--help", "info {run}", *extras("evaluate {run} {data} --json")])
def test_any_command_may_write_to_a_closed_pipe(command, unbuffered, trained, corpus):
    arguments = [word.format(run=trained, data=corpus.folder) for word in command.split()]
    reading, writing = os.pipe()
    os.close(reading)
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    done = subprocess.run([*PROGRAM, *arguments], stdout=writing, stderr=subprocess.PIPE, env=environment)
    os.close(writing)
    assert done.returncode == 0 and b"error" not in done.stderr.lower()


def test_an_invalid_argument_elsewhere_is_not_taken_for_a_closed_pipe(cli, monkeypatch):
    def fail(arguments):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr("minitransformer.cli.commands.info", fail)
    result = cli("info", "run")
    assert result.status == 1 and "Invalid argument" in result.err


def test_a_message_keeps_its_letters_under_a_legacy_code_page():
    result = run_program("info", "Jürgen 日本", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "error: Jürgen 日本 is no corpus" in result.stderr.decode()


def test_training_goes_on_when_nobody_reads_its_messages(corpus, tmp_path):
    command = [*PROGRAM, "train", corpus.folder, "--out", tmp_path, "--steps", "3", *set_flags(SMALL)]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        process.stderr.close()
    assert process.returncode == 0 and (tmp_path / "checkpoints" / "step-00000003.safetensors").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX terminal")
def test_a_terminal_gets_answers_and_a_progress_bar(trained, corpus, tmp_path):
    import termios

    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    with subprocess.Popen([*PROGRAM, "translate", trained], stdin=theirs, stdout=subprocess.PIPE) as process:
        os.write(ours, b"A dog sleeps.\n")
        assert process.stdout.readline().strip()
        os.write(ours, b"\x04")
        assert process.wait(60) == 0
    subprocess.run(
        [*PROGRAM, "train", corpus.folder, "--out", tmp_path, "--steps", "2", *set_flags(SMALL)],
        stderr=theirs,
    )
    assert re.search(
        r"100%\|.*\| step 2, loss [\d.]+, [\d,]+ tokens/s, 00:00 left", os.read(ours, 9999).decode()
    )
    os.close(ours)
    os.close(theirs)


def test_help_imports_nothing_heavy_and_training_no_extras(corpus, tmp_path):
    def imported(*arguments):
        command = [sys.executable, "-X", "importtime", *PROGRAM[1:], *map(str, arguments)]
        return set(
            re.findall(r"\| +(\w+)\s*$", subprocess.run(command, capture_output=True).stderr.decode(), re.M)
        )

    assert {"numpy", "argparse", "sentencepiece"} & imported("--help") == {"argparse"}
    training = imported("train", corpus.folder, "--out", tmp_path, "--steps", 1, *set_flags(SMALL))
    assert {"numpy", "torch", "requests", "sacrebleu", "hypothesis"} & training == {"numpy"}


def test_the_other_autograd_gets_a_cure(tmp_path):
    (tmp_path / "autograd.py").write_text("def grad(function): ...")
    result = run_program("info", "x", cwd=tmp_path, env=os.environ | {"PYTHONPATH": python_path(ROOT)})
    assert (
        result.returncode == 1
        and b"pip uninstall autograd" in result.stderr
        and result.stderr.count(b"\n") == 1
    )
