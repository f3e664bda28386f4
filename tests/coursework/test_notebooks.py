"""A notebook means what IPython would run."""

import json

import pytest
from IPython.core.interactiveshell import InteractiveShell
from marking.notebooks import Notebook

from tests.coursework.helpers import EX01, FILE, RIGHT, WRONG, lost, notebook

pytestmark = pytest.mark.extras


@pytest.mark.parametrize(
    "cells",
    [
        [f"here = !pwd\n{RIGHT}"],
        [f"%matplotlib inline\n!pip install \\\n    numpy\nsoftmax??\nfor _ in []:\n    !ls\n{RIGHT}"],
        [WRONG, f"%%time\n{RIGHT}"],
        [WRONG, f"\n%%capture out\n%%time\n!ls\n{RIGHT}"],
        [RIGHT, f"%%script false --no-raise-error\n{WRONG}"],
        [RIGHT, f"# my first try\n%%script false\n{WRONG}"],
        [RIGHT, "%%bash\nsoftmax=1", f"%%timeit\n{WRONG}", f"%%markdown\n{WRONG}", f"%%python\n{WRONG}"],
        [RIGHT, f"%%writefile draft.py\n{WRONG}"],
        [f"%%writefile exercises/{FILE}\n{RIGHT}"],
        [f"%%writefile mine.py\n{WRONG}", f"%%writefile -a mine.py\n{RIGHT}", "%run mine.py"],
        ["!ls", f"from __future__ import annotations\n{RIGHT}"],
        [
            f"{RIGHT}\nright = softmax",
            "def softmax(x):\n    display(x)\n    y = %time right(x)\n    return y",
        ],
    ],
    ids=lambda cells: " ".join(cell.strip()[:14] for cell in cells),
)
def test_a_right_notebook_gets_everything(grade, cells):
    (row,) = json.loads(grade({f"Ann_1_assignsubmission_file_{EX01}.ipynb": notebook(*cells)}).out)
    assert row["points"] == 10 and not row["exercises"][0]["notes"]


@pytest.mark.parametrize(
    "cell",
    [
        "%%time\nx = 2",
        "%%capture\n%time x = 2",
        "%%prun -q\nx = 2",
        "%%timeit -n1 -r1\nx = 2",
        "%%html\nx = 2",
        "%%unheard_of\nx = 2",
        "x = 2\n%%script false\nx = 3",
        "    x = 2",
        ">>> x = 2",
        "%precision 3\nx = '''\n%d\n!'''",
        "%precision 3\nx = (7\n% 4\n!= 3)",
    ],
)
def test_a_cell_leaves_what_it_does_in_ipython(cell, tmp_path):
    shell = InteractiveShell(ipython_dir=str(tmp_path), user_ns={"x": 1})
    shell.run_cell(cell)
    shell.cleanup()
    exec(Notebook([cell]).script, names := {"x": 1})
    assert names["x"] == shell.user_ns["x"]


def test_a_notebook_that_was_exported_as_a_script_keeps_its_timed_cells(grade):
    timed, draft = (
        f"get_ipython().run_cell_magic{call!r}" for call in [("time", "", RIGHT), ("script", "false", WRONG)]
    )
    (row,) = json.loads(grade({f"ann_1_2_{FILE}": f"# coding: utf-8\n{timed}\n{draft}\n"}).out)
    assert row["points"] == 10


def test_a_notebook_under_any_name_keeps_its_other_functions_if_one_is_faulty(grade):
    before, found, after = RIGHT.partition("def cosine_attention")
    (row,) = json.loads(grade({"ann_1_2_Untitled3.ipynb": notebook(before, f"{found}({after}")}).out)
    assert row["points"] == 4 and "cell 2 of ann_1_2_Untitled3.ipynb has a syntax error" in row["notes"][0]


def test_a_notebooks_faulty_cell_costs_only_itself(mark, tmp_path):
    (tmp_path / "week.ipynb").write_text(notebook(RIGHT, "def trial(:", "softmax?"))
    row = mark(tmp_path / "week.ipynb", 1)
    assert not lost(row) and row.notes[0].startswith("Code cell 2 of week.ipynb has a syntax error")


def test_a_lessons_notebook_is_no_answer_and_a_damaged_one_is_named(mark, tmp_path):
    (tmp_path / "01_attention.ipynb").write_text(notebook(RIGHT.partition("def cosine")[0]))
    assert mark(tmp_path, 1).exercises[0].notes == [f"{FILE} is missing."]
    (tmp_path / "ex1.ipynb").write_text("[1]")
    assert "ex1.ipynb cannot be read: it is not a notebook" in mark(tmp_path, 1).exercises[0].notes[0]
