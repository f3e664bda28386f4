"""The page for exploring attention: page.html, with its style, its script and the weights put in."""

import base64
import html
import json
import re
import zlib
from importlib import resources

import numpy as np

from minitransformer.plots.labels import printable
from minitransformer.plots.style import colour
from minitransformer.plots.views import Kind, View


def document(sentence: str, translation: str, views: list[View], start: View, as_matrix: bool) -> str:
    """`views` has a view of each kind of attention. `start` is the view that the page opens at."""
    word = {"queries": start.word_queries, "keys": start.word_keys}
    pinned = [{"side": side, "index": found[0]} for side, found in word.items() if found]
    data = {
        "colours": [colour(head) for head in range(start.weights.shape[1])],
        "kinds": {
            view.kind: {
                **describe(view.about),
                "layers": len(view.weights),
                "queries": view.queries,
                "keys": view.keys,
            }
            for view in views
        },
        "start": {
            "kind": start.kind,
            "layer": start.layers[0],
            "heads": start.heads,
            "view": "matrix" if as_matrix else "lines",
            "pinned": pinned[0] if pinned else None,
        },
        "weights": _packed(views),
    }
    parts = {
        "sentence": _escaped(sentence),
        "translation": _escaped(translation),
        # With no "<" in it, no text can end the script or open a comment.
        "data": json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        "style": _source("page.css"),
        "script": _source("page.js"),
    }
    # In one pass, so that a sentence that holds {{script}} stays a sentence.
    return re.sub(r"\{\{(\w+)\}\}", lambda match: parts[match[1]], _source("page.html"))


def describe(kind: Kind) -> dict[str, object]:
    return {
        "title": kind.title,
        "roles": {"queries": kind.queries, "keys": kind.keys},
        "predicts": kind.predicts,
    }


def framed(page: str) -> str:
    """For a notebook. A frame keeps the page apart from its neighbours, and MathJax away from its text."""
    one_line = html.escape(page).replace("\n", "&#10;")  # Markdown would end the tag at a blank line
    style = "width: 100%; height: 640px; border: 0"  # the page sets its own height, where the host lets it
    return f'<div><iframe title="Attention" style="{style}" srcdoc="{one_line}"></iframe></div>'


def _packed(views: list[View]) -> str:
    """Weights in thousandths, as the page shows them. The high bytes come last, where they compress well."""
    weights = np.concatenate([view.weights.ravel() for view in views])
    high, low = np.divmod(np.rint(1000 * weights.astype(np.float64)), 256)
    return base64.b64encode(zlib.compress(np.r_[low, high].astype(np.uint8).tobytes())).decode()


def _escaped(text: str) -> str:
    """As ASCII, like the rest of the page, so that it survives being written in any encoding."""
    return html.escape(printable(text)).encode("ascii", "xmlcharrefreplace").decode()


def _source(name: str) -> str:
    return (resources.files("minitransformer.plots") / name).read_text(encoding="utf-8")
