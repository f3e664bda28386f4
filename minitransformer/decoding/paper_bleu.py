"""BLEU as the paper computed it: on Moses tokens, with compounds split. It comes out above sacreBLEU.

The steps are those of tensor2tensor's get_ende_bleu.sh. The paper's German reference also had its quotation
marks made plain (Martin Popel, in tensor2tensor's issue 317). Here both texts are treated alike.
"""

import re
from collections.abc import Callable, Sequence

from minitransformer.decoding.bleu import Score, scorable_lines
from minitransformer.errors import UserError

_HYPHEN = re.compile(r"(\S)-(\S)")


def paper_bleu(hypotheses: Sequence[str], references: Sequence[str], language: str) -> Score:
    """The corpus score of plain, detokenised text in `language`, such as "de"."""
    from importlib.metadata import version

    from sacrebleu.metrics.bleu import BLEU

    tokenise = paper_tokeniser(language)
    outputs, wanted = (list(map(tokenise, lines)) for lines in scorable_lines(hypotheses, references))
    result = BLEU(tokenize="none", smooth_method="none", force=True).corpus_score(outputs, [wanted])
    signature = (
        f"paper:tokenised,compound-split|nrefs:1|case:mixed|tok:moses-{language}|smooth:none"
        f"|sacremoses:{version('sacremoses')}"
    )
    return Score(result.score, signature, str(result).split(" ", 3)[3])


def paper_tokeniser(language: str) -> Callable[[str], str]:
    """From a line to its tokens, with spaces between them."""
    try:
        from sacremoses import MosesPunctNormalizer, MosesTokenizer
    except ImportError:
        raise UserError("the paper's BLEU needs sacremoses: pip install 'sacremoses>=0.1.1'") from None
    if not re.fullmatch("[a-z]{2,3}", language):
        raise UserError(f"the paper's BLEU needs the output's language, as in de, not {language!r}")
    punctuation, moses = MosesPunctNormalizer(language), MosesTokenizer(language)

    def tokenise(line: str) -> str:
        plain = punctuation.replace_unicode_punct(line).replace("„", '"')
        return _HYPHEN.sub(r"\1 ##AT##-##AT## \2", moses.tokenize(plain, return_str=True))

    return tokenise
