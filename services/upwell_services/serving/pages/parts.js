// The dashboard's building blocks and number formats.

import { empty, h } from "./dom.js";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
export const count = (number) => compact.format(number);
export const percent = (share) => `${Number((share * 100).toFixed(1))}%`;
export const bytes = (size) => (size >= 2 ** 30 ? `${count(size / 2 ** 30)} GiB` : `${Math.round(size / 2 ** 20)} MiB`);
export const dateTime = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

export function duration(ms) {
  const [unit, size] = [["d", 864e5], ["h", 36e5], ["min", 6e4], ["s", 1e3]].find(([, least]) => ms >= least) ?? ["ms", 1];
  return `${Number((ms / size).toPrecision(2))} ${unit}`;
}

export const heading = (title, note, ...controls) => h("div.row.heading", null,
  h("div", null, h("h2", null, title), h("p.soft", null, note)), h("div.end", null, controls));

export const card = (title, note, ...content) => h("section.card", null,
  h("header", null, h("h3", null, title), h("p.soft", null, note)), content);

export const grid = (cards, least) => h("div.grid", least && { "--least": `${least}px` }, cards);
export const pill = (text, tone) => h("span.pill", { class: tone }, text);
export const notice = (text) => h("div.card", null, empty(text));

/** Rows of [name, value], largest first. */
export function bars(rows, format, whenEmpty, full = Math.max(...rows.map(([, value]) => value))) {
  if (!rows.length) return empty(whenEmpty);
  return h("div.bars", null, rows.toSorted((a, b) => b[1] - a[1]).map(([name, value]) => [
    h("span", null, name),
    h("span.track", null, h("i", { "--size": `${(100 * value) / (full || 1)}%` })),
    h("span", null, format(value)),
  ]));
}
