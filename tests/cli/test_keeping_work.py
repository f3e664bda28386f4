"""Nothing is overwritten, or trusted, by accident."""

import os
import re
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy

import minitransformer
from minitransformer import UserError
from minitransformer.data import Corpus, prepare_files
from minitransformer.runs import monitor
from minitransformer.system import storage
from minitransformer.training import checkpoints
from tests.helpers import (
    PROGRAM,
    ROOT,
    SMALL,
    contents,
    extras,
    posix_only,
    read_log,
    set_flags,
    toy_pairs,
    weights_of,
    write_lines,
    write_sides,
)


@pytest.fixture
def data(corpus, tmp_path):
    return shutil.copytree(corpus.folder, tmp_path / "data")


@pytest.mark.parametrize(
    "command",
    [
        "evaluate run data --output data/test.target.txt",
        "evaluate run data --output data/../data/train.source.tokens",
        "translate run --input in.svg --output data/TEST.TARGET.TXT",
        "evaluate run data --output run/model/config.json",
        "translate run --input in.svg --output data/data.json",
        "translate run --input in.svg --output run/log.jsonl",
        "translate run --input in.svg --output run/checkpoints/step-00000120.safetensors",
        "translate run --input in.svg --output ./in.svg",
        "parse right-branching --input in.svg --draw in.svg",
        "parse right-branching --input in.svg --output new.svg --draw new.svg",
        pytest.param("evaluate run data --output link", marks=posix_only),
        "demo --out run",
        "train data --out data --steps 1",
    ],
)
def test_an_output_never_replaces_an_input_or_a_stored_file(
    command, cli, data, run_copy, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "in.svg", ["A dog ."])
    if "link" in command:
        os.symlink(data / "test.target.txt", "link")
    before, result = contents(tmp_path), cli(*command.split())
    assert result.status == 1 and "choose another" in result.err and contents(tmp_path) == before


def test_a_redirected_input_or_output_counts_too(trained, tmp_path):
    file = write_lines(tmp_path / "in", ["A dog."])
    with file.open("rb") as reading, file.open("ab") as appending:
        for flags, streams in [
            (["--output", file], {"stdin": reading}),
            (["--input", file], {"stdout": appending}),
        ]:
            assert subprocess.run([*PROGRAM, "translate", trained, *flags], **streams).returncode == 1
    assert file.read_text() == "A dog.\n"


@pytest.mark.parametrize(
    "command", ["evaluate {run} {data} --output", "plot {run} --out", "attention {run} A --out"]
)
def test_a_file_that_is_rightly_replaced_keeps_its_permissions(command, cli, data, run_copy):
    file = write_lines(run_copy / ("mine.html" if "attention" in command else "mine.svg"), ["old"])
    file.chmod(0o640)
    mode = file.stat().st_mode
    assert cli(*command.format(run=run_copy, data=data).split(), file).status == 0
    assert file.read_bytes() != b"old\n" and file.stat().st_mode == mode


def test_a_run_without_checkpoints_does_not_start_afresh(cli, corpus, run_copy):
    shutil.rmtree(run_copy / "checkpoints")
    before, result = (
        contents(run_copy),
        cli("train", corpus.folder, "--out", run_copy, "--resume", "--steps", 121),
    )
    assert result.status == 1 and "--init-from" in result.err and contents(run_copy) == before


def test_a_run_that_goes_back_keeps_its_later_model(cli, corpus, run_copy):
    later = weights_of(run_copy)
    checkpoints.list_checkpoints(run_copy)[-1].unlink()
    assert "model-step-120" in cli("train", corpus.folder, "--out", run_copy, "--resume", "--steps", 81).err
    assert (run_copy / "model-step-120/model.safetensors").read_bytes() == later != weights_of(run_copy)


def test_so_does_a_run_of_the_first_format(cli, tmp_path):
    old = shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path / "old")
    later = weights_of(run := old / "run")
    checkpoints.list_checkpoints(run)[-1].unlink()
    cli("train", old / "data", "--out", run, "--resume", "--steps", 51)
    assert (run / "model-step-unknown/model.safetensors").read_bytes() == later


def test_an_output_that_is_standard_output_is_not_replaced(trained, tmp_path):
    name = tmp_path / "log" if sys.platform == "win32" else "/dev/stdout"
    with write_lines(tmp_path / "log", ["old"]).open("ab") as log:
        subprocess.run([*PROGRAM, "translate", trained, "--output", name], input=b"\n", stdout=log)
    assert (tmp_path / "log").read_text() == "old\n\n"


def test_an_output_may_be_thrown_away(cli, trained, corpus):
    result = cli("evaluate", trained, corpus.folder, "--output", os.devnull)
    assert result.status == 0 and "BLEU" in result.out


def test_keeping_fewer_checkpoints_is_announced_and_waits_for_a_good_save(cli, corpus, run_copy, monkeypatch):
    command = (
        "train",
        corpus.folder,
        "--out",
        run_copy,
        "--resume",
        "--steps",
        121,
        "--set",
        "keep_checkpoints=2",
    )
    with monkeypatch.context() as patch:
        patch.setattr(monitor, "publish_model", lambda *_: open(run_copy))  # noqa: SIM115 (it raises)
        assert "delete step-00000040.safetensors, step-00000080.safetensors:" in cli(*command).err
    assert len(checkpoints.list_checkpoints(run_copy)) == 4
    cli(*command[:6], 122)
    assert list(map(checkpoints.checkpoint_step, checkpoints.list_checkpoints(run_copy))) == [121, 122]


def train_while(disturb, data, run, monkeypatch):
    advance = monitor.Monitor._advance

    def disturbed(self, *arguments):
        advance(self, *arguments)
        if self.progress.step == 2:
            disturb()

    with monkeypatch.context() as patch:
        patch.setattr(monitor.Monitor, "_advance", disturbed)
        minitransformer.train(data, run, SMALL | {"valid_every": 2}, steps=4, threads=1, progress=False)
    return [line["valid_loss"] for line in read_log(run) if "valid_loss" in line]


@posix_only
def test_a_run_keeps_the_data_that_it_opened(data, tmp_path, monkeypatch):
    def prepare_again():
        shutil.rmtree(data)
        prepare_files(data, write_sides(tmp_path / "other", toy_pairs(60)), vocabulary=400)

    expected = train_while(
        lambda: os.utime(data / "train.source.tokens", (1, 1)), data, tmp_path / "a", monkeypatch
    )
    assert train_while(prepare_again, data, tmp_path / "b", monkeypatch) == expected


@pytest.mark.parametrize("mode", ["rb+", pytest.param("wb", marks=posix_only)])  # Windows refuses the second
def test_a_run_whose_data_is_overwritten_saves_and_stops(mode, data, tmp_path, monkeypatch):
    def spoil():
        with (data / "train.target.tokens").open(mode) as file:
            file.write(bytes(2))

    with pytest.raises(UserError, match=r"train\.target\.tokens .*overwritten.*--resume"):
        train_while(spoil, data, tmp_path / "run", monkeypatch)
    assert checkpoints.list_checkpoints(tmp_path / "run")[0].name == "step-00000002.safetensors"


def overwrite(path, start, content):
    with path.open("rb+") as file:
        file.seek(start)
        file.write(content)


@pytest.mark.parametrize("name", ["train.source.tokens", "train.target.offsets", "valid.target.tokens"])
@pytest.mark.parametrize("first_format", [False, True])
def test_zeros_in_a_corpus_are_found_and_named(name, first_format, cli, data, tmp_path):
    if first_format:
        data = shutil.copytree(ROOT / "tests/fixtures/format-1/data", tmp_path / "old")
    overwrite(data / name, 16, bytes(64))
    for command in (
        ["train", data, "--out", tmp_path / "run", "--steps", 1, *set_flags(SMALL)],
        ["info", data],
    ):
        result = cli(*command)
        assert result.status == 1 and name in result.err and "damaged" in result.err
    assert not (tmp_path / "run").exists()


def test_a_changed_reference_is_found(cli, data, trained):
    overwrite(data / "test.target.txt", 0, b"X")
    assert "test.target.txt is damaged" in cli("evaluate", trained, data).err


@pytest.mark.parametrize(
    ("name", "before"),
    [
        ("data/data.json", rb'"test": '),
        ("run/run.json", rb'"warmup": '),
        ("run/run.json", rb'"format_version": '),
        ("run/model/config.json", rb'"dropout": 0\.'),
        ("run/checkpoints/step-00000120.safetensors", rb'batch\\": '),
        ("run/checkpoints/step-00000120.safetensors", rb'updates\\": \[\\"number\\", 1'),
        ("run/checkpoints/step-00000120.safetensors", rb"adam_mean/decoder\."),
    ],
)
def test_a_changed_digit_is_found_and_named(name, before, cli, data, run_copy, tmp_path):
    content = (file := tmp_path / name).read_bytes()
    place = re.search(before, content).end()
    overwrite(file, place, b"1" if content[place : place + 1] != b"1" else b"2")
    resume = "train", data, "--out", run_copy, "--resume", "--steps", 81
    assert f"{file} is damaged" in cli(*(("info", run_copy) if "model" in name else resume)).err


def test_other_spacing_is_no_damage(run_copy):
    file = run_copy / "model/config.json"
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n").replace(b"  ", b"\t"))
    assert minitransformer.load(run_copy).model.config.d_model == 32


def test_average_keeps_hold_of_the_checkpoints_that_it_chose(run_copy, tmp_path, monkeypatch):
    checkpoints.average(run_copy, tmp_path / "expected", last=3)
    load = checkpoints.load_checkpoint

    def load_and_delete(source):
        loaded = load(source)
        shutil.rmtree(run_copy / "checkpoints", ignore_errors=True)
        return loaded

    monkeypatch.setattr(checkpoints, "load_checkpoint", load_and_delete)
    assert checkpoints.average(run_copy, tmp_path / "mean", last=3) == [40, 80, 120]
    assert contents(tmp_path / "mean") == contents(tmp_path / "expected")


# Dies in the middle of a save, when it has begun the file of the arrays.
KILLED_IN_A_SAVE = """
import os, sys
from minitransformer.cli import main
from minitransformer.system import storage
def die(path):
    path.touch()
    os._exit(9)
storage.create = die
main(sys.argv[1:])
"""


@pytest.mark.parametrize(
    "command", ["train {data} --out run --resume --steps 121", "average run --last 2 --out mean"]
)
def test_what_a_kill_leaves_is_removed_the_next_time(command, cli, data, run_copy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = command.format(data="data").split()
    assert subprocess.run([sys.executable, "-c", KILLED_IN_A_SAVE, *arguments]).returncode == 9
    assert list(tmp_path.rglob("new.safetensors")) and cli(*arguments).status == 0
    assert [path.name for path in tmp_path.rglob(".*")] == [".lock"]


@posix_only
@pytest.mark.parametrize(
    ("command", "room", "name"),
    [
        ("average run --last 2 --out mean", 20_000, "mean/model.safetensors"),
        *extras(("average run --last 2 --out mean", 100, "mean/sentencepiece.model")),
        *extras(("prepare toy --out toy --vocab-from run", 100, "toy/train.tsv")),
        *extras(("train data --out new --preset toy --steps 30", 2000, "new/log.jsonl")),
        *extras(("evaluate run data --output out", 100, "out")),
        ("translate run --input data/test.source.txt", 100, "standard output"),
    ],
)
def test_a_full_disk_names_the_file_that_failed(command, room, name, data, run_copy, tmp_path):
    import resource

    with (tmp_path / "printed").open("wb") as printed:
        done = subprocess.run(
            [*PROGRAM, *command.split()],
            cwd=tmp_path,
            stdout=printed,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        )
    assert done.returncode == 1 and re.search(rf"error: cannot write (\S*/)?{name}: .*room.*\n$", done.stderr)


def test_arrays_are_written_as_safetensors_itself_writes_them(tmp_path):
    arrays = {
        "flags": np.array([True, False, True]),
        "transposed": np.arange(6, dtype="float32").reshape(2, 3).T,
        "every other": np.arange(6, dtype="float16")[::2],
        "count": np.array(7),
        "empty": np.zeros((0, 3), "uint8"),
    }
    storage.write_arrays(tmp_path / "ours", "checkpoint", arrays, {})
    with safetensors.safe_open(tmp_path / "ours", "numpy") as file:
        laid_out = {name: np.array(array, order="C") for name, array in arrays.items()}
        expected = safetensors.numpy.save(laid_out, file.metadata())
    ours = (tmp_path / "ours").read_bytes()
    assert dict(safetensors.deserialize(ours)) == dict(safetensors.deserialize(expected))
    assert len(ours) == len(expected)
    with pytest.raises(UserError, match="cannot save words, which is <U1: use one of bool"):
        storage.write_arrays(tmp_path / "ours", "checkpoint", {"words": np.array(["a"])}, {})


def test_writing_arrays_does_not_copy_them(tmp_path):
    array = np.ones(5_000_000, "float32")
    tracemalloc.start()
    try:
        storage.write_arrays(tmp_path / "large", "checkpoint", {"array": array}, {})
        assert tracemalloc.get_traced_memory()[1] < array.nbytes / 10
    finally:
        tracemalloc.stop()


def test_a_corpus_that_was_opened_stays_the_same(data, corpus):
    opened = Corpus(data)
    shutil.rmtree(data, ignore_errors=True)
    assert opened.text("test") == corpus.text("test") and len(opened.split("train")) == 200
