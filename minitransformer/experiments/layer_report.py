"""`compare_layers`: measure Table 1, and write its tables and picture."""

import logging
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tabulate import tabulate
from threadpoolctl import threadpool_limits

from autograd import Array
from minitransformer.experiments import paths, timing
from minitransformer.model.devices import open_device
from minitransformer.plots import save_figure
from minitransformer.plots.layer_costs import Chart, plot_layer_costs
from minitransformer.system.device import CPU
from minitransformer.system.errors import UserError
from minitransformer.system.machine import keep_freed_memory, require_memory
from minitransformer.system.outputs import PathLike, check_output, write_output

log = logging.getLogger(__name__)

TABLE_FILE, TIMINGS_FILE, PICTURE_FILE = "table1.md", "timings.md", "table1.png"

# The longest n, the widest d, and the batch. n and d double from 16.
SIZES = {"small": (256, 128, 8), "medium": (2048, 1024, 8), "large": (8192, 2048, 8)}
LONGEST_PATH = 256

# The cost and the longest path, as the paper gives them.
_PAPER = {
    "self-attention": ("n²·d", "1"),
    "restricted": ("r·n·d", "n/r"),
    "recurrent": ("n·d²", "n"),
    "convolution": ("k·n·d²", "n/k"),
    "dilated convolution": ("k·n·d²", "log_k n"),
}
# The pairs of layers whose times are compared.
_PAIRS = (
    ("self-attention", "recurrent"),
    ("self-attention", "convolution"),
    ("self-attention", "restricted"),
    ("self-attention with projections", "recurrent"),
)


def compare_layers(
    out: PathLike,
    size: str = "medium",
    *,
    lengths: Sequence[int] | None = None,
    widths: Sequence[int] | None = None,
    batch: int | None = None,
    threads: int = 1,
    cpu_time: bool = False,
    device: str = "cpu",
    progress: bool = True,
) -> str:
    """Write the report into the folder `out`, and return its tables. Given sizes replace those of `size`."""
    if size not in SIZES:
        raise UserError(f"there is no size {size!r}: choose from {', '.join(SIZES)}")
    longest, widest, usual_batch = SIZES[size]
    lengths, widths = _sizes("lengths", lengths, longest), _sizes("widths", widths, widest)
    batch = usual_batch if batch is None else batch
    for name, count in {"batch": batch, "threads": threads}.items():
        if count < 1:
            raise UserError(f"{name} must be 1 or more, not {count}")
    if cpu_time and (threads > 1 or device != "cpu"):
        raise UserError("--cpu-time is for one thread on the CPU: leave it out, or --threads and --device")
    opened, n, d = open_device(device, "fp32"), lengths[-1], widths[-1]
    if opened == CPU:  # an estimate, in float32: the scores, the activations and the weights
        needed = 4 * (3 * batch * n * n + 20 * batch * n * d + 12 * d * d)
        require_memory(needed, f"n = {n:,} with d = {d:,}", "lower --size, --lengths, --widths or --batch")
    folder = Path(out)
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file: give a folder for --out")
    folder.mkdir(parents=True, exist_ok=True)
    for name in (TABLE_FILE, TIMINGS_FILE, PICTURE_FILE):
        check_output(folder / name)

    log.info(f"timing {len(timing.LAYERS)} layers, up to n = {n:,} and d = {d:,}")
    keep_freed_memory()
    clock = time.process_time if cpu_time else time.perf_counter
    with threadpool_limits(threads, "blas"):
        seconds = timing.time_layers(lengths, widths, batch, clock=clock, xp=opened.xp, progress=progress)
    log.info("measuring the paths")
    spans = _doubling(min(max(n // 4, 32), LONGEST_PATH))
    depths = {name: [paths.path_length(stack, n) for n in spans] for name, stack in paths.stacks().items()}

    where = f"{threads} thread{'s' * (threads > 1)}" if opened == CPU else opened.name
    method = f"{'CPU' if cpu_time else 'Wall'} time on {where}, forward and backward, for a batch of {batch}"
    report = LayerReport(lengths, widths, seconds, spans, depths, method)
    for name, text in {TABLE_FILE: report.tables(), TIMINGS_FILE: report.timings()}.items():
        write_output(folder / name, f"{text}\n")
    save_figure(plot_layer_costs(report.charts(), method), folder / PICTURE_FILE)
    return report.tables()


def _doubling(largest: int) -> list[int]:
    return [2**power for power in range(4, largest.bit_length())]


def _sizes(name: str, given: Sequence[int] | None, largest: int) -> list[int]:
    sizes = _doubling(largest) if given is None else sorted(set(given))
    if len(sizes) < 2 or sizes[0] < 1:
        raise UserError(f"a curve needs two or more {name}, all above 0, as in --{name} 64 128 256")
    return sizes


@dataclass
class LayerReport:
    lengths: Sequence[int]
    widths: Sequence[int]
    seconds: Mapping[str, Array]  # by layer: (lengths, widths)
    spans: Sequence[int]
    depths: Mapping[str, Sequence[int]]  # by layer, for each of the lengths `spans`
    method: str

    def __post_init__(self) -> None:
        lengths, widths, seconds = self.lengths, self.widths, self.seconds
        # While one size grows, the other stays a little above the middle of its range.
        row, column = (min(len(sizes) // 2 + 1, len(sizes) - 1) for sizes in (lengths, widths))
        self.n, self.d = lengths[row], widths[column]
        self.by_length = {name: grid[:, column] for name, grid in seconds.items()}
        self.by_width = {name: grid[row] for name, grid in seconds.items()}
        self.at_both = {name: grid[row, column] for name, grid in seconds.items()}
        self.crossings = {pair: self._crossings(*pair) for pair in _PAIRS}

    def tables(self) -> str:
        costs = [
            [
                name,
                _PAPER.get(name, [""])[0],
                f"{timing.exponent(self.lengths, self.by_length[name]):.2f}",
                f"{timing.exponent(self.widths, self.by_width[name]):.2f}",
                _milliseconds(self.at_both[name]),
            ]
            for name in self.seconds
        ]
        columns = f"Exponent of n, at d = {self.d}", f"Exponent of d, at n = {self.n}", "Milliseconds at both"
        crossings = [[" against ".join(pair), *map(self._length, self.crossings[pair])] for pair in _PAIRS]
        depths = [[name, _PAPER[name][1], *map(str, found)] for name, found in self.depths.items()]
        return "\n\n".join(
            [
                f"{self.method}. k = {paths.KERNEL} and r = {2 * paths.REACH + 1}.",
                _table(["Layer", "The paper's cost", *columns], costs),
                "The n from which the first layer is the slower:",
                _table(["Layers", *(f"d = {d}" for d in self.widths)], crossings),
                "Layers, or recurrent steps, until the first position affects the last:",
                _table(["Layer", "The paper's path", *(f"n = {n}" for n in self.spans)], depths),
            ]
        )

    def timings(self) -> str:
        rows = [
            [name, str(n), *map(_milliseconds, grid[row])]
            for name, grid in self.seconds.items()
            for row, n in enumerate(self.lengths)
        ]
        table = _table(["Layer", "n", *(f"d = {d}" for d in self.widths)], rows)
        return f"{self.method}, in milliseconds.\n\n{table}"

    def charts(self) -> list[Chart]:
        crossings = {second: n for (first, second), n in self.crossings.items() if first == "self-attention"}
        return [
            Chart(f"Time as n grows, at d = {self.d}", "n", "seconds", self.lengths, self.by_length),
            Chart(f"Time as d grows, at n = {self.n}", "d", "seconds", self.widths, self.by_width),
            Chart("Where self-attention becomes the slower", "d", "n", self.widths, crossings),
            Chart("From the first position to the last", "n", "layers or steps", self.spans, self.depths),
        ]

    def _crossings(self, first: str, second: str) -> list[float]:
        """For each width, the length from which the first layer is the slower."""
        curves = zip(self.seconds[first].T, self.seconds[second].T, strict=True)
        return [timing.crossing(self.lengths, *pair) for pair in curves]

    def _length(self, n: float) -> str:
        return {0: f"under {self.lengths[0]}", math.inf: f"over {self.lengths[-1]}"}.get(n, f"{n:.0f}")


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return tabulate(rows, header, "github", disable_numparse=True)  # which would turn 2.20 into 2.2


def _milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:.0f}" if seconds >= 0.1 else f"{1000 * seconds:.3g}"
