"""Settings from `--config FILE` and `--set KEY=VALUE`."""

import tomllib
from argparse import Namespace
from typing import Any

from minitransformer.data.text import read_lines
from minitransformer.errors import UserError


def read_settings(file: str | None, assignments: list[str]) -> dict[str, Any]:
    settings = {} if file is None else _read_toml(file)
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise UserError(f"--set takes KEY=VALUE, as in --set dropout=0.3, not {assignment!r}")
        settings[key.strip()] = value.strip()
    return settings


def read_preset_and_settings(args: Namespace) -> tuple[str | None, dict[str, Any]]:
    """--preset overrides the one that --config names."""
    settings = read_settings(args.config, args.set)
    named = settings.pop("preset", None)
    return args.preset or (None if named is None else str(named)), settings


def _read_toml(file: str) -> dict[str, Any]:
    try:
        return tomllib.loads("\n".join(read_lines(file)))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{file} is not TOML ({error}): write lines such as dropout = 0.3") from None
