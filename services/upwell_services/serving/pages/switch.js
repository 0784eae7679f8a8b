// What the switch has learned, and how each strategy scored.

import { api } from "./api.js";
import { h } from "./dom.js";
import { bars, card, count, grid, heading, percent, pill } from "./parts.js";

const SITUATIONS = {
  "no-history": "No history",
  "short-visit": "In a visit, 1 to 4 liked items",
  "short-return": "Returning, 1 to 4 liked items",
  "long-visit": "In a visit, 5 or more liked items",
  "long-return": "Returning, 5 or more liked items",
};

const situation = ([name, { examples, reliance }]) => card(SITUATIONS[name] ?? name,
  `Reliance on each source, from ${count(examples)} examples`,
  bars(Object.entries(reliance).filter(([, share]) => share > 0), percent, "Too little traffic of this kind to tell.", 1));

const pills = (title, names, tone) => names?.length > 0
  && [h("p.soft", null, title), h("div.row", null, names.map((name) => pill(name, tone)))];

export const learned = {
  live: true,
  controls: () => [heading("The switch", "It learns from recent traffic which signals to trust in each situation.")],

  async render() {
    const { strategies, switch: report } = await api("strategies");
    const scores = strategies.filter((each) => "ndcg" in each).map(({ name, ndcg }) => [name, ndcg]);
    const verdict = report.verdict ?? "the worker has not tried to learn one yet";
    const situations = Object.entries(report.situations ?? {}).map(situation);
    const half = Math.ceil(situations.length / 2);
    return [
      card(report.serving === "blend" ? "The learned switch is serving" : "The rules are serving",
        `${verdict[0].toUpperCase()}${verdict.slice(1)}.`,
        pills("Sources in use", report.sources, "good"),
        pills("Dropped, since they added nothing", report.dropped),
        pills("Strategies that are not ready", strategies.filter(({ ready }) => !ready).map(({ name }) => name), "warn")),
      grid([
        card("Quality of each strategy", "NDCG@10 on held-back traffic; higher is better",
          bars(scores, (score) => score.toFixed(3), "Strategies are scored once there is enough traffic to learn from.")),
        half > 0 && [h("div.stack", null, situations.slice(0, half)), h("div.stack", null, situations.slice(half))],
      ]),
    ];
  },
};
