import re
import shlex
import shutil
import subprocess
import sys

import pytest
from matplotlib.image import imread

import minitransformer
from minitransformer.plots import attention_of, plot_runs, save_figure
from tests.helpers import ROOT
from tests.plots.samples import SENTENCE, TRANSLATION


def test_plot_says_where_it_saved_the_picture(trained, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    result = cli("plot", trained, "--x", "tokens")
    assert (result.status, result.out, result.err) == (0, "saved curves.png\n", "")
    expected = save_figure(plot_runs([trained], "tokens"), "expected.png")
    assert (tmp_path / "curves.png").read_bytes() == expected.read_bytes() and imread(expected).std() > 0


def test_attention_prints_the_translation_and_saves_a_page(trained, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    result = cli("attention", trained, SENTENCE)
    (translation,) = minitransformer.load(trained).translate([SENTENCE])
    assert (result.status, result.out, result.err) == (0, f"{translation}\nsaved attention.html\n", "")
    assert (tmp_path / "attention.html").read_text() == attention_of(trained, SENTENCE).html()


@pytest.mark.parametrize("heads", ["--heads 0-1", "--heads 0,1", "--heads 0 -1", "--head 0 --head 1"])
def test_the_flags_are_the_arguments_of_save(trained, tmp_path, cli, heads):
    flags = f"--kind decoder cross --layers 0 {heads} --style lines --word König".split()
    cli("attention", trained, SENTENCE, "--translation", TRANSLATION, "--out", tmp_path / "a.svg", *flags)
    expected = attention_of(trained, SENTENCE, TRANSLATION).save(
        tmp_path / "b.svg", ["decoder", "cross"], 0, [0, 1], style="lines", word="König"
    )
    assert (tmp_path / "a.svg").read_bytes() == expected.read_bytes()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("plot nowhere", "there is no run at nowhere"),
        ("plot RUN --out a.html", "end its name in .png or .svg"),
        ("plot RUN --out .", "is a folder"),
        ("attention nowhere dog", "there is no model"),
        ("attention RUN ' '", "the sentence is empty"),
        ("attention RUN dog --translation ''", "the translation is empty"),
        (f"attention RUN '{'a ' * 129}'", "has 129 tokens, and at most 128"),
        ("attention RUN caf\udce9", "not UTF-8"),
        ("attention RUN dog --out a.jpg", "end its name in .png, .svg or .html"),
        ("attention RUN dog --out new/a.png", "there is no folder new"),
        ("attention RUN dog --layers 1", "there is no layer 1"),
        ("attention RUN dog --heads 0-2", "there is no head 2"),
        ("attention RUN dog --heads 1-0", "such as 0,2 or 0-3"),
        ("attention RUN dog --heads first", "such as 0,2 or 0-3"),
        ("attention RUN dog --word unicorn", "there is no word 'unicorn'"),
    ],
    ids=lambda value: ascii(value[:40]),
)
def test_a_mistake_gets_one_line(trained, tmp_path, monkeypatch, cli, command, message):
    monkeypatch.chdir(tmp_path)
    result = cli(*(trained if word == "RUN" else word for word in shlex.split(command)))
    assert result.status != 0 and not result.out and not list(tmp_path.iterdir())
    assert result.err.startswith("error: ") and message in result.err and result.err.count("\n") == 1


def test_a_page_needs_no_matplotlib_and_a_figure_no_pyplot(trained, tmp_path):
    program = """if True:
        import sys
        from minitransformer.plots import attention_of
        attention = attention_of(sys.argv[1], "A dog.", "Ein Hund.")
        attention.save("a.html")
        assert "matplotlib" not in sys.modules
        attention.save("a.png", "cross", heads=0)
        assert "matplotlib.pyplot" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", program, trained], cwd=tmp_path, check=True)


def test_the_manuals_example_runs(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained, "run")
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/pictures.md").read_text("utf-8"), re.S)
    exec(example, {})
    assert {"curves.png", "dog.svg", "attention.html"} <= {path.name for path in tmp_path.iterdir()}
