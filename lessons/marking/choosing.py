"""Which of a submission's scripts is its answer to an exercise, and which are the modules that it imports."""

import ast
import re
from collections.abc import Container, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from marking.files import File, copy_number
from marking.parts import CHECKS
from marking.scripts import Script
from minitransformer import UserError

STANDARD_NAME = re.compile(r"ex\d\d_\w+\.py")


class Rank(NamedTuple):
    """The lowest is marked. Each field counts only where those above it are equal."""

    blank: bool
    unreadable: bool
    fragment: bool  # under another name, with at most half of the functions, as a student's trials are
    age: int  # of its upload
    unnamed: bool  # its name lacks the exercise's number
    gaps: int  # how much is left to write
    nesting: int
    renamed: bool
    elsewhere: bool  # than in a folder named exercises
    depth: int
    age_of_copy: int


def exercises_in(file: File) -> set[int]:
    """Browsers, editors and course sites add to both ends of a name, but leave its "ex06"."""
    return set(map(int, re.findall(r"ex(\d\d?)(?!\d)(?!.*_checks\b)", file.name, re.IGNORECASE)))


def is_ours(script: Script, paths: Container[PurePosixPath]) -> bool:
    """A clone holds two sets of answers: those that test the grader, and the solutions with their markers."""
    path, text = script.file.path, script.text.lower()
    if path.parent.name == "answers" and path.parent.with_name("test_marks.py") in paths:
        return True
    return "# begin solution" in text and (
        "# mistake:" in text or path.with_name(path.stem + CHECKS) in paths
    )


def candidates(
    scripts: Sequence[Script], name: str, functions: Sequence[str], starter: str = ""
) -> dict[Script, Rank]:
    """The scripts that may be the answer to the exercise whose file is `name`, the likeliest first."""
    named = [script for script in scripts if int(name[2:4]) in exercises_in(script.file)]
    others = [script for script in scripts if script not in named]
    copies, modules = {script.module for script in named}, {script.module for script in others}
    untouched = ast.dump(ast.parse(starter))

    def has_the_name(script: Script) -> bool:
        return script.file.name.lower() == name.lower()

    def is_a_copy(script: Script) -> bool:
        """A student's notes and trials may be named for the exercise too. A trial imports the answer."""
        if has_the_name(script) or script.problem:
            return True
        if script.file.suffix == ".txt" and not script.tree:
            return False
        defined = list(map(script.defines, functions))
        is_trial = bool(script.imports & copies - {script.module})
        return all(defined) or (any(defined) and not is_trial) or not script.unwritten(functions, modules)

    def rank(script: Script) -> Rank:
        file, unwritten = script.file, script.unwritten(functions, modules | copies)
        absent = [function for function in unwritten if not script.defines(function)]
        is_starter = bool(script.tree and ast.dump(script.tree) == untouched)
        blank = not script.problem and (unwritten == set(functions) or is_starter)
        return Rank(
            blank=blank,
            unreadable=bool(script.problem),
            fragment=not has_the_name(script) and 2 * len(absent) >= len(set(functions)),
            age=-file.upload,
            unnamed=script not in named,
            gaps=0 if blank else len(unwritten) + script.text.count("raise NotImplementedError"),
            nesting=file.nesting,
            renamed=file.path.name.lower() != name.lower(),
            elsewhere=file.path.parent.name.lower() != "exercises",
            depth=len(file.path.parts),
            age_of_copy=-copy_number(file.path),
        )

    found = list(filter(is_a_copy, named))
    imported = {module for script in found for module in script.imports}
    found += [
        script
        for script in others
        if all(map(script.defines, functions))
        and script.module not in imported
        and script.file.suffix != ".txt"
        and not STANDARD_NAME.fullmatch(script.file.name)  # that is another exercise
    ]
    return dict(sorted({script: rank(script) for script in found}.items(), key=lambda pair: pair[1]))


def choose(ranks: dict[Script, Rank], name: str, notes: list[str]) -> Script:
    best, *rivals = ranks
    notes += [note for script in ranks for note in script.notes if note not in notes]
    if best.problem:
        raise UserError(best.problem)
    for rival in rivals:
        if ranks[rival] == ranks[best] and rival.text != best.text:
            raise UserError(
                f"{best.file} and {rival.file} differ, so neither was marked. Keep one. If this is a "
                "folder of submissions, name each, as in FOLDER/*, or give a bulk download to --class."
            )
    if rivals:
        notes.append(f"There are {len(ranks)} files for {name}, and {best.file} was marked.")
    elif ranks[best].renamed:
        notes.append(f"{best.file} was marked as {name}.")
    for rival in rivals:
        if ranks[rival].blank:
            notes.append(f"{rival.file} was passed over, since it is blank.")
        elif rival.file.upload < best.file.upload:
            notes.append(f"{rival.file} was passed over for the later {best.file}.")
        else:
            notes.append(rival.problem or f"{rival.file} was passed over.")
    return best


def helpers(answer: Script, scripts: Sequence[Script]) -> dict[str, Script]:
    """The student's modules that it imports, and those that they do, by their names."""

    def rank(script: Script) -> tuple[int, ...]:
        file, home = script.file, answer.file.path
        apart = file.path.parent not in (home, home.parent)
        # An upload of the module alone replaces the one beside the answer. One in another folder does not.
        replaces = len(file.path.parts) == 1
        renamed = file.name != file.path.name
        return script.is_blank, apart and not replaces, -file.upload, apart, renamed, -copy_number(file.path)

    found, importers = {}, [answer]
    for importer in importers:  # which grows
        for name in sorted(importer.imports):
            copies = [script for script in scripts if script.module == name and script is not answer]
            if copies and name not in found:
                found[name] = min(copies, key=rank)
                importers.append(found[name])
    return found
