"""What a model attends to in one sentence, and the ways to look at it (figures 3 to 5)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from autograd import Array
from minitransformer.data.text import clean
from minitransformer.plots import page
from minitransformer.plots.files import PAGE, STILL, checked_output, save_figure
from minitransformer.plots.labels import START_LABEL, find_word, token_labels
from minitransformer.plots.views import (
    KINDS,
    LANGUAGE_MODEL_KINDS,
    Numbers,
    View,
    checked_choice,
    checked_numbers,
)
from minitransformer.system.errors import UserError
from minitransformer.system.outputs import PathLike, write_output

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STYLES = ("both", "heat-maps", "lines")

Kinds = str | Sequence[str] | None


@dataclass(frozen=True, eq=False)
class Attention:
    """Every head's weights for one sentence and its translation. Layers and heads count from 0.

    The decoder reads the target moved one place to the right (section 3.1). So its query t is labelled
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
        """The paper's drawing for each layer: lines from queries to keys, one colour a head."""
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

        one_layer = checked_choice("style", style, STYLES) == "both"
        views = self._views(kind, ("encoder", "cross"), layers, heads, word, one_layer)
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
        """A page that needs nothing else. It holds every weight: the arguments only say how it opens."""
        # A word is most telling as a query, and the source's words are queries only in the encoder.
        start = self._views(kind, ("encoder", "cross") if word else ("cross",), layers, heads, word, True)[0]
        views = self._views(None, list(self.weights), None, None, None)
        as_matrix = checked_choice("style", style, STYLES) == "heat-maps"
        return page.document(self.sentence, self.translation, views, start, as_matrix)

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
        self,
        kind: Kinds,
        usual: Sequence[str],
        layers: Numbers,
        heads: Numbers,
        word: str | None,
        one_layer: bool = False,
    ) -> list[View]:
        word, usual = (
            clean(word or ""),
            [name for name in usual if name in self.weights] or list(self.weights),
        )
        views = []
        for name in dict.fromkeys([kind] if isinstance(kind, str) else kind or usual):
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
