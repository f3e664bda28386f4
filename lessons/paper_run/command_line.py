"""The command line of lesson 14, which makes the paper's run."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from minitransformer.cli.flags import Parser
from minitransformer.cli.settings import read_settings
from minitransformer.system.console import messages_on_stderr
from minitransformer.system.errors import UserError, explain
from minitransformer.training.parallel import find_group
from minitransformer.training.parallel.group import TIMEOUT
from paper_run.job import PAPERS_PAIRS, PAPERS_TIME, Job


def read_job(flags: list[str] | None, recipes: Path) -> Job:
    """Read the command line, unless `flags` are given. Only rank 0 prints from now on."""
    parser = Parser(description="The paper's run, from the download to the score.")
    add = parser.add_argument
    add("--gpus", type=int, default=0, metavar="N", help="start, on this many GPUs of each machine")
    add("--rehearse", action="store_true", help="start, with a tiny model on a small part of the data")
    add("--prepare", action="store_true", help="only download and prepare the data. It needs no GPU")
    add("--pair", default="en-de", choices=tuple(PAPERS_PAIRS), help="default en-de")
    add("--model", dest="size", default="base", choices=tuple(PAPERS_TIME), help="default base")
    add("--from", dest="files", type=Path, metavar="DIR", help="WMT14's files, in place of a download")
    add("--out", type=Path, default=Path("runs/wmt14"), metavar="DIR", help="default runs/wmt14")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="change a setting of the recipe")
    add("--plain-ops", action="store_true", help="switch off every faster version of an op")
    add("--rank-timeout", type=float, default=TIMEOUT, metavar="S", help="give up on a silent rank")
    add("--resume", action="store_true", help="not needed: the same command always resumes")
    args = parser.parse_args(flags)
    if args.gpus < 0:
        parser.error("--gpus must be 0 or more")
    if rank := find_group().rank:
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115 (for as long as the process lives)
    recipe = read_settings(str(recipes / f"wmt14-{args.pair}-{args.size}.toml"), [])
    recipe.pop("preset", None)  # --model names it
    as_given = {name: value for name, value in vars(args).items() if name in Job.__dataclass_fields__}
    job = Job(**as_given, recipe=recipe, changes=read_settings(None, args.set))
    if job.files is not None and not job.files.is_dir() and not job.data.exists() and rank == 0:
        raise UserError(f"{job.files} is not a folder: give --from the folder that holds WMT14's files")
    return job


@contextmanager
def explained() -> Iterator[None]:
    """Show the library's messages, and end with a line, not a traceback, where the user can help it."""
    try:
        with messages_on_stderr(), find_group().failing_together():
            yield
    except KeyboardInterrupt:
        print("\nStopped. Run the same command to go on.", file=sys.stderr)
        raise SystemExit(130) from None
    except Exception as error:
        if (cause := explain(error)) is None:
            raise
        raise SystemExit(f"error: {cause}") from None
