"""T5's translation and GPT-2's writing, in turns with `transformers`, in float32 and on the same cores."""

import argparse
import time
from collections import defaultdict
from pathlib import Path

import torch
import transformers

import minitransformer
from benchmarks.speed import OURS, in_turns, speed_ratio
from minitransformer.data import Corpus
from minitransformer.decoding import bleu, generate

PEER = "transformers"
PREFIX, PROMPT = "translate English to German: ", "The history of machine translation begins"


def translating(
    name: str, data: str, beam: int, lines: int | None, batch: int, rounds: int, out: Path | None
) -> None:
    sources, references = (side[:lines] for side in Corpus(data).text("test"))
    ours, tokenizer = minitransformer.load(name), transformers.AutoTokenizer.from_pretrained(name)
    theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained(name, dtype=torch.float32)

    def peer(texts: list[str]) -> list[str]:
        found = []
        for start in range(0, len(texts), batch):
            inputs = tokenizer(
                [PREFIX + text for text in texts[start : start + batch]], padding=True, return_tensors="pt"
            )
            most = inputs.input_ids.shape[1] - len(ours.model.trained_on.prefix) + 49  # our cap
            stopping = {"early_stopping": True} if beam > 1 else {}  # as T5's own settings have it
            ids = theirs.generate(**inputs, num_beams=beam, do_sample=False, max_new_tokens=most, **stopping)
            found += tokenizer.batch_decode(ids, skip_special_tokens=True)
        return found

    sides = {OURS: lambda texts: ours.translate(texts, beam, split=False, warn=False), PEER: peer}
    order = sorted(range(len(sources)), key=lambda row: len(tokenizer(sources[row]).input_ids))
    outputs, seconds = {side: list(sources) for side in sides}, defaultdict(list)
    for number in range(rounds):  # both get sentences of about one length
        rows = order[number * len(order) // rounds : (number + 1) * len(order) // rounds]
        for side in in_turns(list(sides), number):
            began = time.perf_counter()
            for row, text in zip(rows, sides[side]([sources[row] for row in rows]), strict=True):
                outputs[side][row] = " ".join(text.replace("⁇", "").split())  # theirs shows no unknowns
            seconds[side].append(time.perf_counter() - began)
    for side, texts in outputs.items():
        score = bleu(texts, references)
        print(f"{side}: {sum(seconds[side]):.0f} s, sacreBLEU {score.bleu:.2f}  {score.signature}")
        if out:
            out.with_suffix(f".{side}").write_text("\n".join(texts) + "\n", encoding="utf-8")
    same = sum(map(str.__eq__, *outputs.values()))
    print(f"the same text on {same:,} of {len(sources):,} lines; {speed_ratio(seconds[OURS], seconds[PEER])}")


def writing(name: str, tokens: int, rounds: int) -> None:
    ours, tokenizer = minitransformer.load(name), transformers.AutoTokenizer.from_pretrained(name)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    def peer() -> str:
        ids = theirs.generate(
            **tokenizer(PROMPT, return_tensors="pt"), do_sample=False, max_new_tokens=tokens
        )
        return tokenizer.decode(ids[0])

    sides = {OURS: lambda: PROMPT + "".join(generate(ours, PROMPT, tokens, temperature=0)), PEER: peer}
    print("the same text" if len({write() for write in sides.values()}) == 1 else "THE TEXTS DIFFER")
    seconds = defaultdict(list)
    for number in range(rounds):
        for side in in_turns(list(sides), number):
            time.sleep(0.5)  # until the other side's threads have stopped spinning
            began = time.perf_counter()
            sides[side]()
            seconds[side].append(time.perf_counter() - began)
    for side, times in seconds.items():
        print(f"{side}: {tokens * rounds / sum(times):.1f} tokens/s")
    print(speed_ratio(seconds[OURS], seconds[PEER]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model")
    add("data", nargs="?", help="for T5: English to German, with a test split")
    add("--beam", type=int, default=1)
    add("--lines", type=int, help="only the first ones")
    add("--batch-size", type=int, default=64, help="the peer's")
    add("--tokens", type=int, default=100, help="for GPT-2")
    add("--rounds", type=int, default=4)
    add("--out", type=Path, help="keep the translations, in files with this stem")
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    if args.data:
        translating(args.model, args.data, args.beam, args.lines, args.batch_size, args.rounds, args.out)
    else:
        writing(args.model, args.tokens, args.rounds)


if __name__ == "__main__":
    main()
