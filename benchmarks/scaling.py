"""Training speed on 1, 2, 4 and 8 GPUs, through `train` itself. It needs no data.

First the ranks divide one batch, as in the paper. Then each has a whole batch of its own. The sentences are
made up, and their lengths vary as WMT14's do.
"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.made_up import default_folder, made_up_corpus
from minitransformer import Config, train
from minitransformer.cli.settings import read_settings
from minitransformer.model.devices import card_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", type=int, nargs="+", help="default: powers of 2, as far as there are cards")
    parser.add_argument("--preset", default="base")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--steps", type=int, default=200, help="the first quarter is not timed")
    parser.add_argument("--pairs", type=int, default=1_000_000)
    parser.add_argument("--folder", type=Path, default=default_folder(), help="for the made-up corpus")
    args = parser.parse_args()

    settings = read_settings(None, args.set) | {"save_every": 0, "log_every": 1, "warmup": args.steps}
    config = Config.preset(args.preset, **settings | {"lr_scale": 0.1})
    corpus = made_up_corpus(args.folder, args.pairs, config.vocab_size)
    counts = args.gpus or [2**power for power in range(card_count().bit_length())]
    trials = [(gpus, config.batch_tokens) for gpus in counts]
    trials += [(gpus, gpus * config.batch_tokens) for gpus in counts if gpus > 1]

    print("GPUs  tokens a card  ms a step   tokens/s  speed-up")
    rates = []
    for gpus, tokens in trials:
        with tempfile.TemporaryDirectory() as run:
            whole = Config(**config.to_dict() | {"batch_tokens": tokens})
            name = train(corpus, run, whole, steps=args.steps, gpus=gpus, progress=False).device.name
            lines = [json.loads(line) for line in Path(run, "log.jsonl").read_text().splitlines()]
        first, last = lines[args.steps // 4], lines[-1]
        seconds = last["seconds"] - first["seconds"]
        rates.append((last["target_tokens"] - first["target_tokens"]) / seconds)
        step = 1000 * seconds / (last["step"] - first["step"])
        print(
            f"{gpus:4}  {tokens // gpus:13,}  {step:9.1f}  {rates[-1]:9,.0f}  {rates[-1] / rates[0]:8.2f}",
            flush=True,
        )
    print(f"{args.preset}, on {name}")


if __name__ == "__main__":
    main()
