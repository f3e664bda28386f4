import pytest

from minitransformer.plots.ablation import Line, plot_ablation


def study(**measures):
    """The baseline with two seeds, and a row whose one seed has twice the baseline's first value."""
    return [
        Line("baseline", "baseline", measures),
        Line("A", "heads=1", {name: [2 * values[0]] for name, values in measures.items()}),
    ]


def dots(axes):
    return [point for line in axes.lines if line.get_marker() == "o" for point in line.get_xydata().tolist()]


def test_the_papers_side_stands_beside_ours():
    lines = study(perplexity=[5, 6], bleu=[20, 21], parameters=[1e6])
    figure = plot_ablation(lines, lines, {"bleu": 0.5}, "Ours")
    assert [axes.get_title() for axes in figure.axes] == ["Perplexity", "BLEU", "Parameters, millions"] * 2
    assert [len(axes.patches) for axes in figure.axes] == [0, 1, 2, 0, 0, 2]  # one band, and the bars


@pytest.mark.parametrize(
    ("measures", "titles"),
    [
        ({"perplexity": [5, 6], "parameters": [1e6]}, ["Perplexity", "Parameters, millions"]),
        ({"accuracy": [5, 6]}, ["accuracy"]),
    ],
)
def test_a_study_has_a_panel_for_each_of_its_own_measures(measures, titles):
    figure = plot_ablation(study(**measures), [], {}, "Ours")
    figure.draw_without_rendering()
    assert [axes.get_title() for axes in figure.axes] == titles and "BLEU" not in figure.get_supxlabel()
    assert dots(figure.axes[0]) == [[5, 0], [6, 0], [10, 1]]


def test_a_row_may_lack_a_measure():
    lines = [Line("baseline", "baseline", {"f1": [80]}), Line("A", "A", {"loss": [2], "parameters": [1e6]})]
    f1, loss, parameters = plot_ablation(lines, [], {}, "Ours").axes
    assert (dots(f1), dots(loss), len(parameters.patches)) == ([[80, 0]], [[2, 1]], 1)
