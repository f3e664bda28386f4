"""A still picture of attention: the sentence, then for each kind a heading, its lines and its heat maps."""

import logging

from minitransformer.plots import heat_maps, lines
from minitransformer.plots.labels import printable
from minitransformer.plots.picture import DEFAULT_FONT
from minitransformer.plots.sheet import Sheet
from minitransformer.plots.style import FAINT
from minitransformer.plots.views import View

log = logging.getLogger(__name__)

WIDEST = 40  # inches


def poster(sentence: str, translation: str, views: list[View], with_lines: bool, with_maps: bool) -> Sheet:
    sentence, translation = printable(sentence), printable(translation)
    sheet = Sheet("".join([sentence, translation, *(label for v in views for label in v.queries + v.keys)]))
    if with_lines:  # a drawing holds one layer
        views = [view._replace(layers=[layer]) for view in views for layer in view.layers]
    parts = [module for module, wanted in ((lines, with_lines), (heat_maps, with_maps)) if wanted]
    sheet.width = min(WIDEST, max(part.width_needed(sheet, view) for part in parts for view in views))

    sheet.paragraph(sentence, 14)
    if any(view.about.predicts for view in views):
        sheet.paragraph(f"→ {translation}", 14, color=FAINT)
    queries_at = ", ".join(["above"] * with_lines + ["rows"] * with_maps)
    keys_at = ", ".join(["below"] * with_lines + ["columns"] * with_maps)
    all_labelled = True
    for view in views:
        kind = view.about
        layer = f", layer {view.layers[0]}" if len(view.layers) == 1 else ""
        sheet.y += 0.22
        sheet.paragraph(kind.title + layer, 11, weight="bold", family=[DEFAULT_FONT, "sans-serif"])
        caption = f"Each {kind.queries} ({queries_at}) attends to the {kind.keys} ({keys_at})."
        sheet.paragraph(caption, 9, color=FAINT)
        if with_lines:
            lines.draw(sheet, view)
        if with_maps:
            all_labelled &= heat_maps.draw(sheet, view)
    if with_maps:
        heat_maps.draw_scale(sheet, any(view.kind == "decoder" for view in views))
    if not all_labelled:
        log.warning("there is no room to label every token: choose one layer, or save it as .html")
    sheet.finish()
    return sheet
