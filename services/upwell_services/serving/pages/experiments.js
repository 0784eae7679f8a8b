// Each experiment's variants, with their intervals.

import { api } from "./api.js";
import { h } from "./dom.js";
import { card, count, grid, heading, notice, percent, pill } from "./parts.js";

const points = (share) => `${share < 0 ? "−" : "+"}${Math.abs(share * 100).toFixed(1)}`;

function comparison(against) {
  if (!against) return pill("control");
  const { difference, interval, significant } = against;
  const [word, tone] = !significant ? ["No clear difference"] : difference > 0 ? ["Better", "good"] : ["Worse", "bad"];
  return pill(`${word}: ${points(difference)} points (${interval.map(points).join(" to ")})`, tone);
}

function outcome(variants, name) {
  const top = Math.min(1, Math.ceil(Math.max(...variants.map((each) => each[name].interval[1])) * 20) / 20);
  const along = (share) => `${(100 * share) / top}%`;
  return card(`Users who ${name}`, "The share, and its 95% interval",
    variants.map(({ variant, users, [name]: { users: acted, rate, interval: [low, high], against_control: against } }) =>
      h("div.variant", null,
        h("div.row", null, h("b", null, variant), users > 0 && h("span.end", null, comparison(against))),
        h("p.soft", null, users ? `${percent(rate)}: ${count(acted)} of ${count(users)} users` : "No users yet"),
        h("div.track", null, users > 0 && [
          h("i", { "--from": along(low), "--size": along(high - low) }), h("i.mark", { "--from": along(rate) })]))),
    h("div.row.soft", { "aria-hidden": "true" }, "0%", h("span.end", null, percent(top))));
}

export const experiments = {
  live: true,
  controls: () => [heading("Experiments",
    "Decide once, at a size chosen beforehand: stopping when a result first looks clear raises false alarms.")],

  async render() {
    const { experiments: running } = await api("experiments");
    if (!running.length) return [notice("No experiment is running. Add one under [experiments] in upwell.toml.")];
    return running.flatMap(({ name, scenario, variants }) => [
      h("div.row", null, h("h3", null, name), h("span.soft", null, scenario ? `in the scenario ${scenario}` : "in lists that name no scenario")),
      grid([outcome(variants, "clicked"), outcome(variants, "bought")]),
    ]);
  },
};
