"""The commands for the paper's experiments: `ablate` and `compare-layers`."""

import logging
from argparse import ArgumentParser, Namespace
from typing import Any

from minitransformer.cli.flags import add_command, add_device, add_threads
from minitransformer.system.errors import UserError

log = logging.getLogger(__name__)


def add_commands(commands: Any) -> None:
    summary = "Table 3: change one setting at a time, and score each model."
    _ablate_flags(add_command(commands, "ablate", summary, "ablation.ablate"))
    summary = "Table 1: time each kind of layer, and find its paths."
    _layer_flags(add_command(commands, "compare-layers", summary, "ablation.compare_layers"))


def _ablate_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help="a folder that `prepare` made")
    add("--out", required=True, metavar="DIR", help="for the runs, the table and the picture")
    add("--preset", help="toy, micro, tiny or base (default: toy for the toy corpus, otherwise tiny)")
    add("--rows", nargs="+", metavar="A,E", help="from A, B, C, D, E and big, or as A-heads-1 (default: all)")
    add("--seeds", type=int, default=1, metavar="N", help="runs of the baseline, for the noise (default 1)")
    add("--row-seeds", type=int, default=1, metavar="N", help="runs of every row (default 1)")
    add("--config", metavar="FILE", help="a TOML file of settings, which --set overrides")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="change a setting of the baseline")
    add("--steps", type=int, metavar="N", help="for every row (default: the preset's)")
    add("--resume", action="store_true", help="not needed: the same --out always resumes")
    add_threads(parser)
    add("--gpus", type=int, default=0, metavar="N", help="each run trains on this many, and is scored on one")
    add_device(parser)


def ablate(args: Namespace) -> None:
    from minitransformer import experiments
    from minitransformer.cli.settings import read_preset_and_settings

    preset, settings = read_preset_and_settings(args)
    study = experiments.ablate(
        args.data,
        args.out,
        settings,
        preset=preset,
        rows=args.rows,
        seeds=args.seeds,
        row_seeds=args.row_seeds,
        steps=args.steps,
        threads=args.threads,
        device=args.device,
        gpus=args.gpus,
    )
    print(experiments.format_ablation(study))
    log.info(f"the table and its picture are in {args.out}")
    if study.failures:
        raise UserError(f"{', '.join(study.failures)} failed, as said above. The same command tries again")


def _layer_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", required=True, metavar="DIR", help="for the tables and the picture")
    sizes = "n up to 256, 2,048 or 8,192, and d up to 128, 1,024 or 2,048 (default medium)"
    add("--size", default="medium", choices=("small", "medium", "large"), help=sizes)
    add("--lengths", type=int, nargs="+", metavar="N", help="your own values of n")
    add("--widths", type=int, nargs="+", metavar="D", help="your own values of d")
    add("--batch", type=int, metavar="B", help="sequences in a pass (default 8)")
    add("--threads", type=int, default=1, metavar="N", help="for the matrix products (default 1)")
    add("--cpu-time", action="store_true", help="in place of wall time, for a busy machine")
    add_device(parser)


def compare_layers(args: Namespace) -> None:
    from minitransformer import experiments

    flags = "lengths", "widths", "batch", "threads", "cpu_time", "device"
    print(experiments.compare_layers(args.out, args.size, **{flag: getattr(args, flag) for flag in flags}))
    log.info(f"the tables and their picture are in {args.out}")
