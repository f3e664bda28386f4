"""What a model attends to in one sentence, and the ways to look at it (figures 3 to 5)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from autograd import Array
from minitransformer.data.text import clean
from minitransformer.plots import page
from minitransformer.plots.files import PAGE, STILL, checked_output, save_figure
from minitransformer.plots.labels import START_LABEL, find_word, token_labels
from minitransformer.plots.views import KINDS, LANGUAGE_MODEL_KINDS, View, checked_choice, checked_numbers
from minitransformer.system.errors import UserError
from minitransformer.system.outputs import PathLike, write_output

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STYLES = ("both", "heat-maps", "lines")

Kinds = str | Sequence[str] | None
Numbers = int | Iterable[int] | None


@dataclass(frozen=True, eq=False)
class Attention:
    """Every head's weights for one sentence and its translation. Layers and heads count from 0.

    The decoder reads the target shifted right by one position (section 3.1). So its query t is labelled
    target[t], the token that it predicts, and its key t is labelled target[t - 1], the token that it read.

    A language model has no source and no translation. Its target is the start symbol and then the text,
    and both query t and key t are labelled target[t], the token that was read there.
    """

    sentence: str
    translation: str
    source_pieces: list[str] = field(repr=False)  # as the vocabulary spells them, with the end symbol
    target_pieces: list[str] = field(repr=False)
    weights: dict[str, Array] = field(repr=False)  # by kind: (layers, H, queries, keys)

    @property
    def source(self) -> list[str]:
        return token_labels(self.source_pieces)

    @property
    def target(self) -> list[str]:
        return token_labels(self.target_pieces)

    def labels(self, kind: str) -> tuple[list[str], list[str]]:
        """The labels of the queries and of the keys: the last two axes of weights[kind]."""
        queries, keys = self._pieces(kind)
        return token_labels(queries), token_labels(keys)

    def heat_maps(
        self, kind: str, layers: Numbers = None, heads: Numbers = None, *, word: str | None = None
    ) -> "Figure":
        """One map for each layer and head, with a row for each query. By default, all of them."""
        return self.figure(kind, layers, heads, style="heat-maps", word=word)

    def lines(
        self, kind: str, layers: Numbers = None, heads: Numbers = None, *, word: str | None = None
    ) -> "Figure":
        """The paper's drawing for each layer: lines from queries to keys, coloured by head."""
        return self.figure(kind, layers, heads, style="lines", word=word)

    def figure(
        self,
        kind: Kinds = None,
        layers: Numbers = None,
        heads: Numbers = None,
        *,
        style: str = "both",
        word: str | None = None,
    ) -> "Figure":
        """By default, lines above heat maps, for encoder and cross-attention in the last layer but one."""
        from minitransformer.plots.poster import poster

        checked_choice("style", style, STYLES)
        views = self._views(kind, layers, heads, word, one_layer=style == "both")
        return poster(self.sentence, self.translation, views, style != "heat-maps", style != "lines")

    def html(
        self,
        kind: Kinds = None,
        layers: Numbers = None,
        heads: Numbers = None,
        *,
        style: str = "both",
        word: str | None = None,
    ) -> str:
        """A self-contained page. It holds every weight, so the arguments only choose the view it opens at."""
        checked_choice("style", style, STYLES)
        # The page opens at cross-attention. A word shows more as a query, so then the encoder comes first.
        if not kind and not word and "cross" in self.weights:
            kind = "cross"
        start = self._views(kind, layers, heads, word, one_layer=True)[0]
        views = self._views(list(self.weights), None, None, None, one_layer=False)
        return page.document(self.sentence, self.translation, views, start, style == "heat-maps")

    def save(
        self,
        path: PathLike,
        kind: Kinds = None,
        layers: Numbers = None,
        heads: Numbers = None,
        *,
        style: str = "both",
        word: str | None = None,
    ) -> Path:
        """Write `figure` to a .png or an .svg, or `html` to an .html."""
        path = checked_output(path, (*STILL, PAGE))
        if path.suffix.lower() != PAGE:
            return save_figure(self.figure(kind, layers, heads, style=style, word=word), path)
        write_output(path, self.html(kind, layers, heads, style=style, word=word))
        return path

    def _repr_html_(self) -> str:
        return page.framed(self.html())

    def _pieces(self, kind: str) -> tuple[list[str], list[str]]:
        source, target = self.source_pieces, self.target_pieces
        return {
            "encoder": (source, source),
            "decoder": (target, [START_LABEL, *target[:-1]] if source else target),
            "cross": (target, source),
        }[checked_choice("kind of attention", kind, self.weights)]

    def _views(
        self, kind: Kinds, layers: Numbers, heads: Numbers, word: str | None, one_layer: bool
    ) -> list[View]:
        """A view of each chosen kind. If none is chosen, only the default kinds that have the word."""
        word, views = clean(word or ""), []
        default = [name for name in self.weights if name != "decoder"] or ["decoder"]
        for name in dict.fromkeys([kind] if isinstance(kind, str) else kind or default):
            queries, keys = self._pieces(name)
            depth, head_count = self.weights[name].shape[:2]
            wanted = max(0, depth - 2) if one_layer and layers is None else layers  # the paper's fifth of six
            chosen = checked_numbers("layer", wanted, depth), checked_numbers("head", heads, head_count)
            rows = find_word(word, queries) if word else []
            columns = find_word(word, keys) if word and not rows else []
            about = (KINDS if self.source_pieces else LANGUAGE_MODEL_KINDS)[name]
            views.append(View(name, about, self.weights[name], *self.labels(name), *chosen, rows, columns))
        if not word:
            return views
        if not any(view.has_word for view in views):
            sides = {"encoder": [self.sentence], "decoder": [self.translation or self.sentence]}
            sides["cross"] = [self.sentence, self.translation]
            texts = dict.fromkeys(repr(text) for view in views for text in sides[view.kind])
            raise UserError(f"there is no word {word!r} in {' or '.join(texts)}: choose a word that is there")
        return views if kind else [view for view in views if view.has_word]
