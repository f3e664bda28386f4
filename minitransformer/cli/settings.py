"""Settings from `--config FILE` and `--set KEY=VALUE`."""

import tomllib
from argparse import Namespace
from typing import Any

from minitransformer.data.text import NotText, held, read_lines
from minitransformer.system.errors import UserError


def read_settings(file: str | None, assignments: list[str]) -> dict[str, Any]:
    settings = {} if file is None else _read_toml(file)
    given: dict[str, str] = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise UserError(f"--set takes KEY=VALUE, as in --set dropout=0.3, not {assignment!r}")
        key, value = key.strip(), value.strip()
        if given.setdefault(key, value) != value:
            raise UserError(f"--set gives {key} twice, as {given[key]} and {value}: keep one")
    return settings | given


def read_preset_and_settings(args: Namespace) -> tuple[str | None, dict[str, Any]]:
    """--preset overrides the one that --config names."""
    settings = read_settings(args.config, args.set)
    named = settings.pop("preset", None)
    return args.preset or (None if named is None else str(named)), settings


def _read_toml(file: str) -> dict[str, Any]:
    try:
        return tomllib.loads("\n".join(held(read_lines(file), file)))
    except NotText:
        raise UserError(f"{file} is not UTF-8, as TOML must be: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{file} is not TOML ({error}): write lines such as dropout = 0.3") from None
