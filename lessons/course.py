"""Work with the course as a whole. See `python lessons/course.py build --help`."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from publishing import ROOT, CourseError
from publishing.build import build


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Work with the course as a whole.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser(
        "build",
        help="make the notebooks and the site",
        description="Turn the lessons into DIR/notebooks, run each once, and make DIR/site from the results. "
        "A file that you changed or added is never overwritten or deleted.",
    )
    command.set_defaults(run=build)
    command.add_argument(
        "folder",
        nargs="?",
        type=Path,
        default=ROOT / "course",
        metavar="DIR",
        help="where they go (default: course, in the clone)",
    )
    command.add_argument(
        "--only",
        action="extend",
        nargs="+",
        default=[],
        metavar="NN",
        help="just these lessons. The site keeps others that were run before and have not changed",
    )
    command.add_argument("--notebooks-only", action="store_true", help="run nothing, and make no site")
    command.add_argument(
        "--repository",
        metavar="URL",
        help="where a notebook fetches the clone from if it finds none (default: the git remote `origin`)",
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(make_parser().parse_args(argv))
    try:
        arguments.pop("run")(**arguments)
    except (CourseError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
