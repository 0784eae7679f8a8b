// Charts over time. A series is {name, values, summary}, and a null value is a gap.

import { empty, h, svg } from "./dom.js";
import { sum } from "./parts.js";

const HEIGHT = 160, LEFT = 46, TOP = 16, BOTTOM = 20;
const SPIKE = 6; // a column this many times the next is cut short and labelled, as after an import

const tone = (at) => ({ "--tone": `var(--c${at})` });
const clock = (time) => new Date(time).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 2.5, 5, 10].find((step) => step * power >= least) * power;
}

function drawing(width, { times, series, format, stacked }) {
  const columns = times.map((_, at) => series.map(({ values }) => values[at] ?? 0));
  const peaks = columns.map((values) => (stacked ? sum(values) : Math.max(...values)));
  const [highest, next] = peaks.slice(0, -1).toSorted((a, b) => b - a); // the last is still filling
  const reach = Math.max(next && highest > SPIKE * next ? next * 1.2 : highest, peaks.at(-1)) || 1;
  const step = roundStep(reach / 4), steps = Math.ceil(reach / step - 1e-9), top = step * steps;
  const band = (width - LEFT) / times.length, floor = HEIGHT - BOTTOM;
  const x = (at) => LEFT + band * (at + 0.5);
  const y = (value) => floor - (Math.min(value, top) / top) * (floor - TOP);
  const label = (left, base, anchor, text) => svg("text", { x: left, y: base, "text-anchor": anchor }, text);

  const column = (values, at) => values.map((value, part) => {
    const under = sum(values.slice(0, part)), shrink = Math.min(1, top / peaks[at]);
    const [high, low] = [y((under + value) * shrink), y(under * shrink)];
    return value > 0 && svg("rect", { ...tone(part), x: x(at) - band * 0.38, width: band * 0.76, y: high, height: low - high, rx: 1 });
  });
  const line = ({ values }, part) => {
    const moves = values.map((value, at) => (value === null ? "" : `${values[at - 1] == null ? "M" : "L"}${x(at)} ${y(value)}`));
    return [svg("path", { ...tone(part), d: moves.join("") }),
      values.map((value, at) => value !== null && svg("circle", { ...tone(part), cx: x(at), cy: y(value), r: Math.min(2.5, band / 3) }))];
  };
  const readings = (at) => series.filter(({ values }) => values[at]).map(({ name, values }) => `\n${name}: ${format(values[at])}`);
  const every = Math.ceil(64 / band);

  return svg("svg", { width, height: HEIGHT, "aria-hidden": "true" },
    Array.from({ length: steps + 1 }, (_, at) => [
      svg("line", { x1: LEFT, x2: width, y1: y(at * step), y2: y(at * step) }),
      label(LEFT - 6, y(at * step) + 4, "end", format(at * step)),
    ]),
    times.map((time, at) => (times.length - 1 - at) % every === 0 && label(Math.min(x(at), width - 12), HEIGHT - 3, "middle", clock(time))),
    stacked ? columns.map(column) : series.map(line),
    peaks.map((peak, at) => peak > top * 1.001 && label(x(at), TOP - 5, "middle", `↑ ${format(peak)}`)),
    times.map((time, at) => svg("rect", { class: "hover", x: x(at) - band / 2, width: band, y: TOP, height: floor - TOP },
      svg("title", null, clock(time), readings(at)))));
}

export function chart(spec, whenEmpty) {
  if (!spec.series.some(({ values }) => values.some((value) => (spec.stacked ? value : value !== null)))) return empty(whenEmpty);
  const plot = h("div.plot");
  const observer = new ResizeObserver(([{ contentRect }]) =>
    (plot.isConnected ? plot.replaceChildren(drawing(Math.max(contentRect.width, 2 * LEFT), spec)) : observer.disconnect()));
  observer.observe(plot);
  return [plot, h("ul.legend", { "aria-label": "Over the whole period" },
    spec.series.map(({ name, summary }, at) => h("li", tone(at), `${name} `, h("b", null, summary))))];
}
