// The loss of each run, on one chart.
import uPlot from "uplot";
import "uplot/dist/uPlot.min.css";

import { $, element } from "./page.js";

const MOST = 4; // runs on the chart
const AXIS = { stroke: "#828b9a", grid: { stroke: "#8883", width: 1 }, ticks: { show: false }, gap: 4 }; // for both themes

let runs = []; // each {label, steps, losses, isBaseline}
let chart;

const size = () => ({ width: $("chart").clientWidth, height: 190 });
const colour = (run) => (run.isBaseline ? AXIS.stroke : LAB.colours[run.number % LAB.colours.length]);
const steps = () => (runs.length ? Math.max(...runs.map((run) => run.steps)) : 100);

export function drawCurves() {
  const count = Math.max(1, ...runs.map((run) => run.losses.length));
  chart.setData([Array.from({ length: count }, (_, place) => place + 1), ...runs.map((run) => run.losses)]);
  const entries = runs.map((run) => {
    const result = run.losses.length ? `: loss ${run.losses.at(-1).toFixed(3)}, ${run.score} right` : "";
    return element("li", { style: `--colour: ${colour(run)}` }, run.label, result);
  });
  $("runs").replaceChildren(...entries);
}

export function showCurves(next) {
  runs = next;
  chart?.destroy();
  const options = {
    ...size(),
    legend: { show: false },
    cursor: { show: false },
    scales: { x: { time: false, range: () => [0, steps()] }, y: { range: (_, least, most) => [0, 1.03 * (most || 3)] } },
    axes: [{ ...AXIS, size: 24 }, { ...AXIS, size: 34 }],
    series: [{}, ...runs.map((run) => ({ stroke: colour(run), width: 1.5, points: { show: false } }))],
  };
  chart = new uPlot(options, [[1], ...runs.map(() => [])], $("chart"));
  drawCurves();
}

export const hasCurve = (test) => runs.some((run) => run.losses.length === run.steps && test(run));

// The baseline stays, and the oldest of the others makes room.
export function addCurve(run) {
  const others = runs.filter((one) => !one.isBaseline);
  const baseline = run.isBaseline ? [] : runs.filter((one) => one.isBaseline);
  Object.assign(run, { losses: [], number: (others.at(-1)?.number ?? -1) + 1 });
  showCurves([...baseline, ...others.slice(2 - MOST), run]);
  return run;
}

new ResizeObserver(() => requestAnimationFrame(() => chart?.setSize(size()))).observe($("chart"));
