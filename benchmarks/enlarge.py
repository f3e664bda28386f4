"""Copy a prepared corpus with more pairs or longer ones, to see how speed and memory grow."""

import argparse

import numpy as np

from minitransformer.data import Corpus
from minitransformer.data.prepare import Preparation


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a prepared corpus")
    parser.add_argument("--out", required=True, metavar="DATA")
    parser.add_argument("--copies", type=int, default=1, help="of every pair")
    parser.add_argument("--join", type=int, default=1, help="each pair takes in this many, from itself on")
    args = parser.parse_args()

    corpus = Corpus(args.data)
    split = corpus.split("train")
    sides = [
        [corpus.vocabulary.decode(ids) for ids in side.padded(np.arange(len(split)))]
        for side in (split.source, split.target)
    ]
    sources, targets = ([" ".join(side[row : row + args.join]) for row in range(len(side))] for side in sides)
    pairs = list(zip(sources, targets, strict=True)) * args.copies
    made = (
        Preparation("enlarged", corpus.languages, {"train": pairs})
        .write(args.out, corpus.vocabulary)
        .split("train")
    )
    print(f"{len(made):,} pairs, with {len(made.target.tokens) / len(made):.1f} target tokens on average")


if __name__ == "__main__":
    main()
