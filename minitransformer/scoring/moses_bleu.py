"""Two kinds of BLEU on Moses tokens, for comparing with published scores. Neither compares with sacreBLEU.

The paper's BLEU splits compounds, as tensor2tensor's get_ende_bleu.sh does. Its German reference also had
its quotation marks made plain (Martin Popel, in tensor2tensor's issue 317). Here both texts are treated
alike. Multi30k's BLEU is computed on lower-cased text with normalised punctuation.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

from minitransformer.scoring.bleu import Metric, Score, scorable_lines, summary
from minitransformer.system.errors import UserError

Tokeniser = Callable[[str], str]  # from a line to its tokens, with spaces between them

_HYPHEN = re.compile(r"(\S)-(\S)")


def paper_bleu(
    hypotheses: Sequence[str], references: Sequence[str], language: str, *more: Sequence[str]
) -> Score:
    """The score of plain, detokenised text in `language`, such as "de". `more` are further references."""
    label = f"paper:tokenised,compound-split|nrefs:{1 + len(more)}|case:mixed|tok:moses-{language}"
    return _score(hypotheses, [references, *more], paper_tokeniser(language), label)


def lowercase_bleu(
    hypotheses: Sequence[str], references: Sequence[str], language: str, *more: Sequence[str]
) -> Score:
    """As `paper_bleu`, but the lower-cased BLEU that papers report for Multi30k."""
    label = f"lowercase:normalised,tokenised|nrefs:{1 + len(more)}|case:lc|tok:moses-{language}"
    return _score(hypotheses, [references, *more], lowercase_tokeniser(language), label)


def paper_tokeniser(language: str) -> Tokeniser:
    punctuation, moses = _moses(language)

    def tokenise(line: str) -> str:
        plain = punctuation.replace_unicode_punct(line).replace("„", '"')
        return _HYPHEN.sub(r"\1 ##AT##-##AT## \2", moses.tokenize(plain, return_str=True))

    return tokenise


def lowercase_tokeniser(language: str) -> Tokeniser:
    punctuation, moses = _moses(language)
    return lambda line: moses.tokenize(punctuation.normalize(line.lower()), return_str=True)


def _moses(language: str) -> tuple[Any, Any]:
    try:
        from sacremoses import MosesPunctNormalizer, MosesTokenizer
    except ImportError:
        raise UserError("BLEU on Moses tokens needs sacremoses: pip install 'sacremoses>=0.1.1'") from None
    if not re.fullmatch("[a-z]{2,3}", language):
        raise UserError(f"BLEU on Moses tokens needs the output's language, as in de, not {language!r}")
    return MosesPunctNormalizer(language), MosesTokenizer(language)


def _score(
    hypotheses: Sequence[str], references: list[Sequence[str]], tokenise: Tokeniser, label: str
) -> Score:
    from importlib.metadata import version

    from sacrebleu.metrics.bleu import BLEU

    systems, texts, mark = scorable_lines([hypotheses], references)
    outputs, *wanted = (list(map(tokenise, lines)) for lines in (*systems, *texts))
    metric = Metric(BLEU(tokenize="none", smooth_method="none", force=True), wanted)
    signature = f"{label}|smooth:none|sacremoses:{version('sacremoses')}{mark}"
    return summary(metric, metric.counts(outputs), mark)._replace(signature=signature)
