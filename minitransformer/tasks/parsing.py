"""Constituency parsing as translation into a tree (section 6.3). The best model has the highest F1."""

from minitransformer.model import Model
from minitransformer.parsing import Parser, read_tree, score_trees
from minitransformer.tasks.pairs import Pairs
from minitransformer.training.validation import Validation


class Parsing(Pairs):
    def validate(self, model: Model, valid: Validation) -> dict[str, float]:
        """By greedy search."""
        sentences, gold = self.sample(valid.size)
        parser = Parser(model, self.data.vocabulary)
        parser.before_each_step = valid.stop_if_cancelled
        trees = valid.share(lambda ours: parser.parse(ours, 1, warn=False, threads=valid.threads), sentences)
        return {"f1": score_trees(map(read_tree, gold), trees)["f1"], "perplexity": valid.perplexity}
