"""An ablation's table and picture, beside the paper's."""

from pathlib import Path
from statistics import fmean

from tabulate import tabulate

from minitransformer.experiments.rows import BASELINE, Row, describe, table_rows
from minitransformer.experiments.study import Study
from minitransformer.plots import save_figure
from minitransformer.plots.ablation import Line, plot_ablation
from minitransformer.runs.display import title_of
from minitransformer.scoring.noise import noise_margin
from minitransformer.system.outputs import write_output

TABLE_FILE, PICTURE_FILE = "table3.md", "table3.png"


def write_table(study: Study, folder: Path) -> None:
    write_output(folder / TABLE_FILE, f"{format_ablation(study)}\n")


def write_picture(study: Study, folder: Path) -> None:
    if rows := [row for row in table_rows(study.preset) if study.results_of(row)]:
        measures = [name for name in study.measures if name != "chrf"]
        margins = {measure: _margin(study, measure, 1) for measure in measures}
        title = f"Ours: {study.preset}, {study.baseline.steps:,} steps"
        papers = list(map(_papers, rows)) if "bleu" in measures else []
        figure = plot_ablation([_ours(study, row, measures) for row in rows], papers, margins, title)
        save_figure(figure, folder / PICTURE_FILE)


def format_ablation(study: Study) -> str:
    """Every row that has been run, as Markdown. A translator's have the paper's beside them."""
    lines, translates = [], "bleu" in study.measures
    columns = list(study.measures)
    if translates:
        columns.insert(columns.index("bleu") + 1, "p")
    for row in table_rows(study.preset):
        if results := study.results_of(row):
            ours = [*(_cell(study, row, column) for column in columns), f"{results[0].parameters:,}"]
        elif any(name.startswith(f"{row.name}-seed-") for name in study.failures):
            ours = ["failed", *[""] * len(columns)]
        else:
            continue
        size = f"{row.paper.million_parameters}M" if row.paper.million_parameters else ""
        papers = [describe(row.paper_change), f"{row.paper.perplexity:.2f}", f"{row.paper.bleu:.1f}", size]
        lines.append([row.group, describe(row.change), *ours, *(papers if translates else [])])
    header = ["Row", "Change", *map(_title, columns), "Parameters"]
    header += ["The paper's change", "PPL", "BLEU", "Parameters"] if translates else []
    table = tabulate(lines, header, "github", disable_numparse=True)  # which would turn 4.30 into 4.3
    return "\n".join([table, "", *(f"- {note}" for note in _notes(study))])


def _title(measure: str) -> str:
    return "PPL" if measure == "perplexity" else title_of(measure)


def _values(study: Study, row: Row, measure: str) -> list[float]:
    return [result.measures[measure] for result in study.results_of(row) if measure in result.measures]


def _margin(study: Study, measure: str, runs: int) -> float | None:
    return noise_margin(_values(study, BASELINE, measure), runs)


def _cell(study: Study, row: Row, measure: str) -> str:
    if measure == "p" and row is not BASELINE and (p_value := study.results_of(row)[0].p_value):
        return f"{p_value['bleu']:.3f}"
    if not (values := _values(study, row, measure)):
        return ""
    margin = _margin(study, measure, len(values))
    clear = margin is not None and abs(fmean(values) - fmean(_values(study, BASELINE, measure))) > margin
    return f"{fmean(values):.2f}{' *' * clear}"


def _notes(study: Study) -> list[str]:
    config, results = study.baseline, study.results
    keys = "layers", "d_model", "d_ff", "heads", "dropout", "label_smoothing", "vocab_size"
    is_usual = study.task in (None, "Translation", "Text", "Parsing")
    size = f" of {config.batch_tokens:,} tokens" if is_usual else ""  # another task sizes its own batches
    notes = [
        f"The baseline is a {study.model_class or 'Transformer'}, trained with {study.optimiser}.",
        f"It has {describe({key: getattr(config, key) for key in keys})}.",
        f"Every run took {config.steps:,} steps{size}.",
    ]
    if not is_usual:
        notes.append(f"The task is {study.task}. {describe(study.task_settings)}".strip())
    if "bleu" in study.measures:
        notes.append(f"Ours are on the valid split, with beam 4 and no averaging: `{results[0].signature}`.")
    if any(result.p_value for result in results if result.row != BASELINE.name):
        notes.append(
            "p compares the BLEU of a row's first run with the baseline's, as `score --against` does. "
            "It covers the luck of the sentences, not of the seed."
        )
    notes += [f"{study.overlap}."] if study.overlap else []
    if any(len(study.results_of(row)) > 1 for row in table_rows(study.preset)[1:]):
        notes.append("A row with several seeds shows their mean.")
    for measure in study.measures:
        if measure != "chrf" and (margin := _margin(study, measure, 1)) is not None:
            seeds = ", ".join(f"{value:.2f}" for value in _values(study, BASELINE, measure))
            notes.append(
                f"The baseline's {_title(measure)} is the mean of {seeds}. One run's noise is ±{margin:.2f}."
            )
    if len(study.results_of(BASELINE)) > 1:
        notes.append("A * is beyond that noise. A row may be noisier than the baseline: --row-seeds checks.")
    else:
        notes.append("The noise is unknown, so any difference may be chance. --seeds 3 measures it.")
    return notes + [f"{name} failed: {reason}" for name, reason in study.failures.items()]


def _label(row: Row, change: str) -> str:
    return change if row.name != row.group else row.group


def _ours(study: Study, row: Row, names: list[str]) -> Line:
    measures = {name: _values(study, row, name) for name in names}
    measures["parameters"] = [study.results_of(row)[0].parameters]
    return Line(row.group, _label(row, describe(row.change)), measures)


def _papers(row: Row) -> Line:
    perplexity, bleu, millions = row.paper
    parameters = 1e6 * (millions or BASELINE.paper.million_parameters or 0)
    measures = {"perplexity": [perplexity], "bleu": [bleu], "parameters": [parameters]}
    return Line(row.group, _label(row, describe(row.paper_change)), measures)
