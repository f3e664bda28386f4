"""The commands that draw."""

from argparse import Namespace

from minitransformer import plots
from minitransformer.decoding import load
from minitransformer.plots.files import PAGE, STILL, checked_output


def plot(args: Namespace) -> None:
    out = checked_output(args.out, STILL)  # before the work
    plots.save_figure(plots.plot_runs(args.runs, args.x), out)
    print(f"saved {out}")


def attention(args: Namespace) -> None:
    out = checked_output(args.out, (*STILL, PAGE))
    loaded = load(args.model, model=args.model_class, pair=args.pair)
    found = plots.attention_of(loaded, args.sentence, args.translation)
    found.save(out, args.kind, args.layers, args.heads, style=args.style, word=args.word)
    print(f"{found.translation}\nsaved {out}".lstrip("\n"))  # a language model has no translation
