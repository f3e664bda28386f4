"""`course.py build`: its notebooks, their first cell, and the site."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from publishing import CourseError, pack
from publishing.address import public_form
from publishing.notebooks import execute, run
from publishing.output import Output

from tests.helpers import ROOT, contents
from tests.lessons.running import LESSONS, NO_NETWORK

pytestmark = pytest.mark.extras

ADDRESS = "https://example.invalid/course.git"
NOTEBOOK = "notebooks/01_attention.ipynb"
SMALL_LESSON = "# %% [markdown]\n# # {title}\n\n# %%\n{code}\n"

# Colab has no editable install of ours, which would hide a first cell that does nothing.
NOT_INSTALLED = """
import sys
sys.meta_path[:] = [finder for finder in sys.meta_path if "__editable__" not in finder.__module__]
"""


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", "-C", folder, *identity, *arguments], check=True, capture_output=True)


def start_up(folder, code):
    """A folder that, on PYTHONPATH, makes every Python run `code` first."""
    folder.mkdir(exist_ok=True)
    (folder / "sitecustomize.py").write_text(code)
    return str(folder)


def build(folder, *arguments, clone=ROOT, python=()):
    """With no network and no corpora, so that lesson 11 takes its short way, and there is no lab."""
    variables = os.environ | {
        "PYTHONPATH": start_up(folder.with_name("start-up"), NO_NETWORK),
        "MINITRANSFORMER_CACHE": str(folder.with_name("cache")),
        "PIP_NO_INDEX": "1",
    }
    variables.pop("MINITRANSFORMER_DATA", None)
    command = [sys.executable, *python, clone / "lessons" / "course.py", "build", folder, *arguments]
    return subprocess.run(command, cwd=folder.parent, env=variables, capture_output=True, text=True)


def went_well(done):
    """Its one complaint, which comes last, is that it could not fetch what the lab needs."""
    before, no_lab, _ = done.stderr.partition("the site will have no lab")
    return done.returncode == 0 and no_lab and "WARNING" not in before and "ERROR" not in before


def copy_of_clone(folder):
    for name in ("autograd", "minitransformer", "lessons", "docs", "recipes"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", "pictures"))
    for name in ("CHANGELOG.md", "LICENSE", "README.md", "pyproject.toml", "setup.cfg"):
        shutil.copy(ROOT / name, folder)
    return folder.resolve()


@pytest.fixture
def clone(tmp_path):
    return copy_of_clone(tmp_path / "clone")


# The command


def test_notebooks_alone_run_nothing_and_hold_every_line(clone, tmp_path):
    code = "# %time is a comment\n# why?\nraise SystemExit(1)"
    (clone / "lessons" / "99_new.py").write_text(SMALL_LESSON.format(title="New", code=code))
    assert build(tmp_path / "out", "--notebooks-only", clone=clone).returncode == 0
    assert not (tmp_path / "out" / "site").exists()
    for lesson in [*LESSONS, clone / "lessons" / "99_new.py"]:
        notebook = nbformat.read(tmp_path / "out" / "notebooks" / f"{lesson.stem}.ipynb", 4)
        nbformat.validate(notebook)
        lines = []
        for cell in notebook.cells[1:]:
            source = re.sub(r"(?s)<details>.*?</details>", "", cell.source)  # the answers
            lines += [f"# {line}" if cell.cell_type == "markdown" else line for line in source.split("\n")]
        script = re.sub(
            r"(?m)^ *# (%%.*|fmt: on|fmt: off)$|^heading\(\".*\"\)$", "", lesson.read_text(encoding="utf-8")
        )
        assert [line for line in lines if line.strip("# ")] == [
            line for line in script.split("\n") if line.strip("# ")
        ]


def test_published_output_is_in_one_piece_and_names_no_folder_of_this_machine(tmp_path):
    code = "import kit; print(kit.picture_path('a.png'), flush=True); print(kit.__file__)"
    (tmp_path / "99_new.py").write_text(SMALL_LESSON.format(title="New", code=code))
    (output,) = nbformat.reads(run(tmp_path / "99_new.py").decode(), 4).cells[-1].outputs
    assert list(map(Path, output.text.split())) == [Path("pictures/a.png"), Path("lessons/kit.py")]


def test_published_output_names_no_home_cache_or_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINITRANSFORMER_DATA", str(tmp_path / "corpora"))
    for name in ("MINITRANSFORMER_CACHE", "XDG_CACHE_HOME", "LOCALAPPDATA"):
        monkeypatch.delenv(name, raising=False)
    code = """import os, sys, tempfile
from minitransformer.data.download import cache_folder
print(cache_folder("wmt14"), os.environ["MINITRANSFORMER_DATA"], os.getcwd(), tempfile.gettempdir(), "a/tmp")
sys.prefix"""
    (tmp_path / "99_new.py").write_text(SMALL_LESSON.format(title="New", code=code))
    printed, result = nbformat.reads(run(tmp_path / "99_new.py").decode(), 4).cells[-1].outputs
    expected = "~/.cache/minitransformer/wmt14 $MINITRANSFORMER_DATA . $TMPDIR a/tmp\n"
    assert printed.text.replace(os.sep, "/") == expected
    assert os.name == "nt" or result.data["text/plain"] == "'$VIRTUAL_ENV'"  # repr doubles a backslash


def test_a_relative_data_folder_reaches_the_lesson(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("MINITRANSFORMER_DATA", "docs")
    assert run_cells(tmp_path, "import os; print(os.environ['MINITRANSFORMER_DATA'])") == [str(ROOT / "docs")]


def test_a_lesson_that_fails_is_named_with_its_error(clone, tmp_path):
    (clone / "lessons" / "99_new.py").write_text(SMALL_LESSON.format(title="New", code="1 / 0"))
    done = build(tmp_path / "out", "--only", "99", clone=clone)
    assert done.returncode == 1 and "error: 99_new.py failed with ZeroDivisionError" in done.stderr
    assert "\x1b" not in done.stderr and not (tmp_path / "out" / "site").exists()


@pytest.mark.parametrize(
    ("arguments", "python", "message"),
    [
        (["--only", "1"], ["-S"], 'pip install -e ".[course]"'),  # -S hides every installed package
        (["--only", "98"], [], "there is no lesson '98': choose from 01"),
        (["--only", "1", "--repository", "/home/me/clone"], [], "--repository needs an address"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(tmp_path, arguments, python, message):
    done = build(tmp_path / "out", *arguments, python=python)
    assert done.returncode == 1 and message in done.stderr and done.stderr.count("\n") == 1
    assert not (tmp_path / "out").exists()


def test_someone_elses_site_is_refused(tmp_path):
    (tmp_path / "out" / "site").mkdir(parents=True)
    (tmp_path / "out" / "site" / "index.html").write_text("mine")
    done = build(tmp_path / "out", "--only", "1")
    assert done.returncode == 1 and "was not made by this command" in done.stderr
    assert list(contents(tmp_path / "out").values()) == [b"mine"]


def test_only_our_own_unchanged_files_are_replaced_or_deleted(tmp_path, capsys):
    site, new = tmp_path / "out" / "site", tmp_path / "new"
    Output(site.parent).write({f"site/{name}": b"old" for name in ("plain", "edited", "gone", "gone-edited")})
    for name in ("edited", "gone-edited", "added", "clashing"):
        (site / name).write_bytes(b"mine")
    new.mkdir()
    for name in ("plain", "edited", "clashing"):
        (new / name).write_bytes(b"new")
    for _ in range(2):  # keeping a file must not make it ours
        Output(site.parent).mirror("site", new)
        kept = dict.fromkeys(("edited", "gone-edited", "added", "clashing"), b"mine")
        assert contents(site) == {"plain": b"new", **kept}
        assert f"kept your {site / 'edited'}" in capsys.readouterr().err


def test_a_second_build_keeps_edits_and_the_runs_that_are_still_true(clone, tmp_path):
    def write(number, code):
        (clone / "lessons" / f"{number}_new.py").write_text(SMALL_LESSON.format(title=number, code=code))

    for name in ("README.md", "lessons/README.md", "docs/instructors.md"):
        (clone / name).write_text("# No manual, and one exercise, to save time\n\n| `ex01_attention` |\n")
    count = f"_ = open({str(tmp_path / 'runs')!r}, 'a').write('x')"
    for number in (95, 96, 97):
        write(number, count)
    out = tmp_path / "out"
    assert build(out, "--only", "95", "96", clone=clone).returncode == 0
    write(96, "pass")
    (out / "notebooks" / "97_new.ipynb").write_text("my answers")
    assert build(out, "--only", "97_new.py", clone=clone).returncode == 0
    assert sorted(page.stem for page in (out / "site").glob("*_new.html")) == ["95_new", "97_new"]
    assert (out / "notebooks" / "97_new.ipynb").read_text() == "my answers"
    assert (tmp_path / "runs").read_text() == "xxx"


# The address


@pytest.mark.parametrize(
    ("remote", "published"),
    [
        ("https://example.org/a/b.git", "https://example.org/a/b.git"),
        ("https://me:se@cret@example.org:8443/a/b?token=secret#secret", "https://example.org:8443/a/b"),
        ("https://secret@example.org/a/b", "https://example.org/a/b"),
        ("git@example.org:a/b.git", "https://example.org/a/b.git"),
        ("ssh://git@example.org:2222/a/b.git", "https://example.org/a/b.git"),
        ("https://me:sec/ret@example.org/a/b", ""),
        ("me@example.org:/home/me/b", ""),
        ("alias:a/b.git", ""),
        ("http://127.0.0.1:3000/a/b", ""),
        ("file://example.org/home/me/b", ""),
        ("/home/me/b.git", ""),
        ("../b.git", ""),
        (r"C:\Users\me\b", ""),
    ],
)
def test_an_address_is_published_without_secrets_or_local_paths(remote, published):
    assert public_form(remote) == published


@pytest.mark.parametrize(
    ("remote", "published"), [(ADDRESS.replace("//", "//me:secret@"), ADDRESS), ("/home/secret", "")]
)
def test_the_address_comes_from_the_git_remote(clone, tmp_path, remote, published):
    git(clone, "init")
    git(clone, "remote", "add", "origin", remote)
    done = build(tmp_path / "out", "--notebooks-only", "--only", "1", clone=clone)
    text = (tmp_path / "out" / NOTEBOOK).read_text(encoding="utf-8")
    assert f'SOURCE = "{published}"' in "".join(json.loads(text)["cells"][0]["source"])
    assert "secret" not in text + done.stdout + done.stderr and str(clone) not in text


# The first cell


@pytest.fixture(scope="module")
def other_autograd(tmp_path_factory):
    """PyPI's package, in a folder of its own: in our environment it would overwrite ours."""
    folder = tmp_path_factory.mktemp("pypi")
    command = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, "autograd"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode and not os.environ.get("CI"):
        pytest.skip("needs PyPI, for the other package named autograd")
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture
def colab(tmp_path, monkeypatch, other_autograd):
    """An empty folder, and kernels that have the other autograd and have never heard of us."""
    path = [str(other_autograd), start_up(tmp_path / "colab-start-up", NOT_INSTALLED)]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(path))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    (tmp_path / "content").mkdir()
    return (tmp_path / "content").resolve()


def lesson_01(tmp_path, address=""):
    build(tmp_path / "out", "--notebooks-only", "--only", "1", "--repository", address).check_returncode()
    return nbformat.read(tmp_path / "out" / NOTEBOOK, 4)


def run_cells(folder, *cells):
    """What each cell printed."""
    cells = [nbformat.v4.new_code_cell(getattr(cell, "source", cell)) for cell in cells]
    execute(notebook := nbformat.v4.new_notebook(cells=cells), "the notebook", folder)
    return ["".join(output.get("text", "") for output in cell.outputs).strip() for cell in notebook.cells]


def code_of(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


WHERE = "import autograd, kit, pathlib; print(pathlib.Path(autograd.__file__).parents[1])"


def test_on_colab_the_first_cell_fetches_the_clone_and_evicts_the_other_autograd(
    colab, clone, tmp_path, monkeypatch
):
    for command in ("init", "add .", "commit -m all"):
        git(clone, *command.split())
    redirect = {"COUNT": "1", "KEY_0": f"url.{clone.as_uri()}.insteadOf", "VALUE_0": ADDRESS}
    for name, value in redirect.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    first, *lesson = code_of(lesson_01(tmp_path, ADDRESS))
    before = "import autograd.numpy; print(callable(autograd.grad))"
    after = "import autograd; print(type(result) is autograd.Tensor)"
    child = "import sys\n!{sys.executable} -c 'import autograd; print(autograd.Tensor.__name__)'"

    printed = run_cells(colab, before, first, *lesson, first, after, child, WHERE)
    assert printed[0] == "True" and "checked: our attention is the library's" in printed[-5]
    assert printed[-3:] == ["True", "Tensor", str(colab / "minitransformer-clone")]
    assert not any("installing" in text for text in printed)

    # The control: with the clone merely on the path, the other package wins.
    on_path = f"import sys; sys.path += [{str(clone)!r}, {str(clone / 'lessons')!r}]"
    with pytest.raises(CourseError, match="another package named autograd"):
        run_cells(colab, on_path, *lesson)


def test_with_no_address_it_asks_for_a_zip_and_then_uses_it(colab, clone, tmp_path):
    first = lesson_01(tmp_path).cells[0]
    with pytest.raises(CourseError, match=r"Put the site's minitransformer-course.zip .* or set SOURCE"):
        run_cells(colab, first)
    assert list(colab.iterdir()) == []
    shutil.make_archive(colab / "any name", "zip", clone.parent, clone.name)
    assert run_cells(colab, first, WHERE)[1] == str(colab / "minitransformer-clone")


def test_inside_a_clone_it_installs_only_what_is_missing(colab, clone, tmp_path, monkeypatch):
    wheel = tmp_path / "wheel" / "only_here-1.dist-info"
    wheel.mkdir(parents=True)
    (wheel / "METADATA").write_text("Metadata-Version: 2.1\nName: only-here\nVersion: 1\n")
    (wheel / "WHEEL").write_text("Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    (wheel / "RECORD").touch()
    (wheel.parent / "only_here.py").touch()
    archive = shutil.make_archive(tmp_path / "wheel", "zip", wheel.parent)
    Path(archive).rename(tmp_path / "only_here-1-py3-none-any.whl")
    settings = (clone / "setup.cfg").read_text()
    (clone / "setup.cfg").write_text(settings.replace("    numpy>=", "    only-here>=1\n    numpy>="))
    monkeypatch.setenv("PIP_FIND_LINKS", tmp_path.as_uri())
    monkeypatch.setenv("PIP_TARGET", str(tmp_path / "colab-start-up"))  # on the path, and not our environment

    first = lesson_01(tmp_path).cells[0]
    once, _, twice, where = run_cells(clone / "lessons", first, "import only_here", first, WHERE)
    assert once.startswith("installing only-here>=1\n") and "installing" not in twice and where == str(clone)


def test_in_any_folder_it_finds_the_installed_clone(tmp_path):
    assert run_cells(tmp_path, lesson_01(tmp_path).cells[0], WHERE)[1] == str(ROOT.resolve())


# The site


def check_site(browser, site):
    """Open the front pages and each lesson from disk, with no network. Returns what each page shows."""
    problems, shown = [], {}
    page = browser.new_page(offline=True)
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("requestfailed", lambda request: problems.append(request.url))
    for path in [site / "index.html", site / "course.html", *sorted(site.glob("[0-9][0-9]_*.html"))]:
        page.goto(path.as_uri())
        if page.locator(".math").count():
            page.evaluate("MathJax.startup.promise.then(() => null)")
        found = shown[path.stem] = page.evaluate("""() => {
            const all = selector => [...document.querySelectorAll(selector)];
            const prose = document.querySelector("article").cloneNode(true);
            prose.querySelectorAll("pre, code, script, style, mjx-container").forEach(node => node.remove());
            return {
                prose: prose.textContent,
                formulas: all(".math svg").length,
                faults: all("[data-mjx-error], .math [fill=red], .stderr, .traceback").map(n => n.outerHTML),
                pictures: all("article img").map(image => image.alt && image.naturalWidth),
                links: all("a[href]").map(link => link.href),
                notebooks: all("a[download$=ipynb]").map(link => link.href),
                output: all(".cell_output pre").map(node => node.textContent).join(""),
                tables: all("article table").length,
                frames: all("article iframe").length,
            };
        }""")
        assert not re.findall(r".{0,40}(?:[$\\]|\*\*|\|--).{0,40}", found["prose"]), path.name
        assert not found["faults"] and all(found["pictures"]), path.name
        for link in map(urlsplit, found["links"]):
            assert link.scheme != "file" or Path(unquote(link.path)).is_file(), path.name
    page.close()
    assert not problems
    assert not [name for name, content in contents(site).items() if str(ROOT).encode() in content]
    return shown


@pytest.mark.long
def test_the_whole_course_builds(browser, tmp_path):
    done = build(tmp_path / "out")
    assert went_well(done), done.stderr
    shown = check_site(browser, tmp_path / "out" / "site")
    for lesson in LESSONS:
        page = shown[lesson.stem]
        assert "checked: " in page["output"] and page["pictures"] and page["notebooks"], lesson.name
    assert shown[LESSONS[9].stem]["frames"]
    names = zipfile.ZipFile(tmp_path / "out" / "site" / pack.NAME).namelist()
    assert [Path(name).stem for name in names if "/exercises/" in name] == pack.shipped()
