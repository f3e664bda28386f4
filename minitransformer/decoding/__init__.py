"""From a trained model to text and scores."""

from minitransformer.decoding.beam import Hypothesis, beam_search
from minitransformer.decoding.bleu import Score, bleu
from minitransformer.decoding.moses_bleu import lowercase_bleu, paper_bleu
from minitransformer.decoding.translator import Translator, load

__all__ = ["Hypothesis", "Score", "Translator", "beam_search", "bleu", "load", "lowercase_bleu", "paper_bleu"]
