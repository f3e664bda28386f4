"""Constituency parsing as translation (section 6.3): trees, their corpus, the parser and its score."""

from minitransformer.parsing.parser import Parser, load_parser
from minitransformer.parsing.prepare import prepare_trees
from minitransformer.parsing.reading import read_tree, read_trees
from minitransformer.parsing.scoring import score_trees
from minitransformer.parsing.treebanks import prepare_craft, prepare_wsj
from minitransformer.parsing.trees import Tree, Word, linearise, normalise, restore, right_branching

__all__ = [
    "Parser",
    "Tree",
    "Word",
    "linearise",
    "load_parser",
    "normalise",
    "prepare_craft",
    "prepare_trees",
    "prepare_wsj",
    "read_tree",
    "read_trees",
    "restore",
    "right_branching",
    "score_trees",
]
