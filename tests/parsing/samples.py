"""Trees from a small grammar, written as a treebank writes them, and random trees of any shape."""

import random

from hypothesis import strategies

from minitransformer.parsing import Tree, Word

MRG = """*x* A notice of copyright, with a ( in it. *x*

( (S
    (NP-SBJ-1 (DT The) (NN dog) )
    (VP (VBD was)

      (VP (VBN fed)
        (NP (-NONE- *-1) )))
    (. .) ))

( (NP=2 (-LRB- -LRB-) (NN café) (-RRB- -RRB-) ))
"""
ONE_A_LINE = [
    "( (S (NP-SBJ-1 (DT The) (NN dog)) (VP (VBD was) (VP (VBN fed) (NP (-NONE- *-1)))) (. .)))",
    "( (NP=2 (-LRB- -LRB-) (NN café) (-RRB- -RRB-)))",
]


def grammar_trees(count, seed=0):
    rng, trees = random.Random(seed), {}

    def word(tag, choices):
        return f"({tag} {rng.choice(choices.split())})"

    def noun_phrase():
        adjective = word("JJ", "old red small") * (rng.random() < 0.4)
        return f"(NP {word('DT', 'the a')} {adjective} {word('NN', 'dog cat bird fox hen cow')})"

    while len(trees) < count:
        place = f"(PP-LOC {word('IN', 'near behind')} {noun_phrase()})"
        rest = rng.choice([noun_phrase(), place, "(NP (-NONE- *))"])
        trees[f"( (S {noun_phrase()} (VP {word('VBD', 'ate hid sang')} {rest}) (. .)) )"] = None
    return list(trees)


words = strategies.sampled_from(["a", "XX", "-LRB-", "1", "NP^1", "<unk>", "▁", "é", "日本"])
labels = strategies.sampled_from(["S", "NP", "XX", "A^1", "N/P"])


def _phrases(children):
    return strategies.builds(Tree, labels, strategies.lists(children, min_size=1, max_size=3).map(tuple))


any_tree = _phrases(strategies.recursive(strategies.builds(Word, strategies.just("XX"), words), _phrases))
