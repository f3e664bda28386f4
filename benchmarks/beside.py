"""The README's commands in this clone, in turns with those of another: usually the last release."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.speed import in_turns, speed_ratio


def seconds(clone: str, folder: Path, command: str) -> float:
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "minitransformer", *command.split("|")],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": clone},
        check=True,
        capture_output=True,
    )
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the other clone")
    parser.add_argument("multi30k", type=Path, help="a folder with its files")
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--steps", type=int, default=60)
    args = parser.parse_args()

    clones = [str(Path(__file__).resolve().parent.parent), str(args.other.resolve())]
    commands = [
        f"prepare|multi30k|--from|{args.multi30k.resolve()}|--out|m30k",
        f"train|m30k|--out|run|--preset|tiny|--steps|{args.steps}",
        "evaluate|en-de-tiny|m30k|--split|test",  # a model that has learned to end its sentences
    ]
    taken: dict[str, dict[str, list[float]]] = {one: {clone: [] for clone in clones} for one in commands}
    for round_number in range(args.rounds):
        with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
            folders = dict(zip(clones, (ours, theirs), strict=True))
            for command in commands:
                for clone in in_turns(clones, round_number):
                    taken[command][clone].append(seconds(clone, Path(folders[clone]), command))
    for command, sides in taken.items():
        means = " s against ".join(f"{sum(side) / args.rounds:.1f}" for side in sides.values())
        print(f"{command.partition('|')[0]}: {means} s; {speed_ratio(*sides.values())}")


if __name__ == "__main__":
    main()
