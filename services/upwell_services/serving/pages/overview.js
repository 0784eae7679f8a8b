// Health at a glance, and the metrics over time.

import { api } from "./api.js";
import { chart } from "./charts.js";
import { family, merged, perList, quantile, total } from "./counters.js";
import { h } from "./dom.js";
import { bars, bytes, card, count, duration, grid, heading, percent, pill, sum } from "./parts.js";

const SPANS = new Map([[15, "15 min"], [60, "1 h"], [360, "6 h"], [1440, "24 h"]]);
const SERVICES = ["consumer", "worker", "serving"];
const OWN_ROUTES = /^(metrics|strategies|experiments|dead-letters):/;
const MAX_COLUMNS = 60, MAX_SERIES = 6, WORRYING_LAG = 10_000, LAST_BOUND_MS = 60_000;

const spanOf = (parameters) => [...SPANS.keys()].find((span) => span === Number(parameters.get("minutes"))) ?? 15;
const orDash = (value, format) => (value == null ? "–" : format(value));
const bound = (ms) => (ms === Infinity ? `> ${duration(LAST_BOUND_MS)}` : `≤ ${duration(ms)}`);

function health(now, recent) {
  if (!("bus_up" in now)) return h("div.card.health.warn", null, h("strong", null, "No process has measured health in the last minute"));
  const lag = total(now, "lag");
  const failed = sum(family(recent, "requests").filter(([name]) => /:5\d\d$/.test(name)).map(([, n]) => n));
  const faults = [
    ...SERVICES.filter((name) => !now[`processes:${name}`]).map((name) => `No ${name} process is running`),
    !now.bus_up && "The bus does not answer",
  ].filter(Boolean);
  const worries = [
    lag > WORRYING_LAG && `${count(lag)} messages are waiting`,
    now.refresh_failures && "A model failed to refresh",
    now.redis_max_bytes && now["memory_bytes:redis"] > 0.85 * now.redis_max_bytes && "Redis is nearly full",
    failed && `${count(failed)} requests failed just now`,
    recent.degraded && "Lists were just served without Redis",
  ].filter(Boolean);
  return h("div.card.health", { class: faults.length ? "bad" : worries.length ? "warn" : "good" },
    h("strong", null, [...faults, ...worries].join(". ") || "Everything is running"),
    h("div.row", null,
      SERVICES.map((name) => pill(`${name} × ${now[`processes:${name}`]}`, now[`processes:${name}`] ? "good" : "bad")),
      pill(now.bus_up ? "bus up" : "bus down", now.bus_up ? "good" : "bad")));
}

function tiles(now, whole) {
  const tile = (name, figure, note) =>
    h("div.card", null, h("span.soft", null, name), h("span.figure", null, figure), h("span.soft", null, note));
  return h("div.tiles", null,
    tile("Events", count(total(whole, "events")), `${count(total(whole, "rejects"))} rejected`),
    tile("Lists served", count(total(whole, "lists")), `${orDash(perList(whole, "fallbacks"), percent)} fallbacks`),
    tile("List latency", orDash(quantile(whole, "latency_ms", 0.5), bound), `median; p99 ${orDash(quantile(whole, "latency_ms", 0.99), bound)}`),
    tile("Click-through", orDash(perList(whole, "clicks"), percent), "clicks per list"),
    tile("Lag", now.bus_up ? count(total(now, "lag")) : "–", "messages waiting now"),
    tile("Coverage", orDash(now.coverage, percent), `of ${orDash(now.items, count)} items, last hour`));
}

function charts(minutes, firstMinute, whole) {
  const width = Math.ceil(minutes.length / MAX_COLUMNS);
  const periods = Array.from({ length: minutes.length / width }, (_, at) => merged(minutes.slice(at * width, (at + 1) * width)));
  const times = periods.map((_, at) => (firstMinute + at * width) * 60_000);

  /** `rowsOf` gives a period's [name, count] rows. The rarest names are shown as one. */
  function stacks(rowsOf, whenEmpty) {
    const names = [...new Set(rowsOf(whole).sort((a, b) => b[1] - a[1]).map(([name]) => name))];
    const groups = names.length > MAX_SERIES
      ? [...names.slice(0, MAX_SERIES - 1).map((name) => [name]), names.slice(MAX_SERIES - 1)]
      : names.map((name) => [name]);
    const series = groups.map((group) => {
      const of = (counts) => sum(rowsOf(counts).filter(([name]) => group.includes(name)).map(([, n]) => n));
      return { name: group.length > 1 ? "others" : group[0], values: periods.map((counts) => of(counts) / width), summary: count(of(whole)) };
    });
    return chart({ times, series, format: count, stacked: true }, whenEmpty);
  }
  function percentiles(histogram, whenEmpty) {
    const series = [50, 95, 99].map((rank) => ({
      name: `p${rank}`,
      values: periods.map((counts) => quantile(counts, histogram, rank / 100)).map((ms) => ms && Math.min(ms, LAST_BOUND_MS)),
      summary: orDash(quantile(whole, histogram, rank / 100), bound),
    }));
    return chart({ times, series, format: (ms) => (ms < 1000 ? `${count(ms)} ms` : `${count(ms / 1000)} s`) }, whenEmpty);
  }
  const shares = ["clicks", "fallbacks"].map((name) => ({
    name, values: periods.map((counts) => perList(counts, name)), summary: orDash(perList(whole, name), percent),
  }));
  const byStatus = (counts) => family(counts, "requests").filter(([name]) => !OWN_ROUTES.test(name)).map(([name, n]) => [`${name.at(-3)}xx`, n]);
  const [noEvents, noLists] = ["No events in this period.", "No lists were served in this period."];
  return [
    card("Events", "Per minute, by type", stacks((counts) => family(counts, "events"), noEvents)),
    card("Lists", "Per minute, by the branch that served", stacks((counts) => family(counts, "lists"), noLists)),
    card("Click-through and fallbacks", "As a share of lists", chart({ times, series: shares, format: percent }, noLists)),
    card("List latency", "Time to answer, at most", percentiles("latency_ms", noLists)),
    card("Freshness", "From the bus to every list, at most", percentiles("freshness_ms", noEvents)),
    card("Requests", "Per minute, by status, without monitoring", stacks(byStatus, "No requests in this period.")),
  ];
}

function standing(now, whole) {
  const uncounted = [
    ...family(whole, "rejects").map(([field, n]) => [`bad ${field}`, n]),
    ...[["duplicate", whole.duplicates], ["too old", whole.too_old]].filter(([, n]) => n),
  ];
  return [
    card("Memory", now.redis_max_bytes ? `Redis may use ${bytes(now.redis_max_bytes)}` : "Summed over each service's processes",
      bars(family(now, "memory_bytes"), bytes, "Not measured yet.")),
    card("Model age", "Since each was published; it grows while no data changes",
      bars(family(now, "model_age_seconds"), (seconds) => duration(seconds * 1000), "The worker has published no model yet.")),
    card("Not counted", `Messages in this period. ${orDash(now.flagged_users, count)} accounts are left out as bots`,
      bars(uncounted, count, "Every message counted.")),
  ];
}

export const overview = {
  live: true,
  controls: (parameters) => [heading("Overview", "Summed over every process. The last column is still filling.",
    h("div.choices", { role: "group", "aria-label": "Period" }, [...SPANS].map(([span, label]) => h("button", {
      id: `span-${span}`,
      "aria-pressed": String(span === spanOf(parameters)),
      onclick: () => { location.hash = `overview?minutes=${span}`; },
    }, label))))],

  async render(parameters) {
    const { minutes, first_minute: first, now } = await api(`metrics?minutes=${spanOf(parameters)}`);
    const whole = merged(minutes);
    return [health(now, merged(minutes.slice(-2))), tiles(now, whole), grid([charts(minutes, first, whole), standing(now, whole)])];
  },
};
