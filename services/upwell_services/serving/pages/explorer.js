// A user's history or an item's details, beside the lists that two strategies make for it.
// Every list here names its strategy, so that looking enrols no one in an experiment.

import { api } from "./api.js";
import { empty, h, problem } from "./dom.js";
import { card, count, dateTime, grid, heading, notice, percent } from "./parts.js";
import { inWords } from "./reasons.js";

const SHOWN_EVENTS = 15, NAMED_EVENTS = 100;
const USUAL = { user: ["auto", "trending"], item: ["rule-based", "alternatives"] };

function choiceOf(parameters) {
  const kind = parameters.has("item") ? "item" : "user";
  return { kind, id: parameters.get(kind), strategies: ["a", "b"].map((side, at) => parameters.get(side) ?? USUAL[kind][at]) };
}

const itemLink = (id, title) => h("a", { href: `#explorer?${new URLSearchParams({ item: id })}`, title: id }, title ?? id);

async function userFacts(id) {
  const { events, profile } = await api(`users/${encodeURIComponent(id)}/export`);
  const latest = events.toReversed().sort((a, b) => new Date(b.timestamp) - new Date(a.timestamp));
  const candidates = [...new Set(latest.slice(0, NAMED_EVENTS).map((event) => event.item_id))];
  const { items } = candidates.length
    ? await api("recommendations", { candidates, n: candidates.length, strategy: "popular", fields: ["title"] })
    : { items: [] };
  const titles = new Map(items.map((item) => [item.item_id, item.title]));
  const entry = (event) => h("li", null, itemLink(event.item_id, titles.get(event.item_id)),
    h("p.soft", null, `${event.type}, ${dateTime(event.timestamp)}`));
  return [titles, card(`History of ${id}`, `${count(events.length)} events, the latest first`,
    events.length ? h("ol.entries", null, latest.slice(0, SHOWN_EVENTS).map(entry)) : empty("No events are held under this id, so it gets a newcomer's list."),
    profile && h("pre", null, JSON.stringify(profile, null, 2)))];
}

async function itemFacts(id) {
  const item = await api(`items/${encodeURIComponent(id)}`);
  return [new Map([[id, item.title]]), card(item.title ?? id, "As stored", h("pre", null, JSON.stringify(item, null, 2)))];
}

function listCard(strategy, list, other, titles) {
  if (list instanceof Error) return card(strategy, null, problem(list));
  const others = new Set(other.items?.map((item) => item.item_id));
  const reason = (each) => h("p.soft", null, inWords(each, (id) => titles.get(id) ?? id),
    each.signal && ` (${each.signal}, ${percent(each.share)})`);
  const entry = (item, at) => h("li", null,
    h("div.line", null, h("span.soft", null, at + 1), itemLink(item.item_id, item.title),
      others.has(item.item_id) && h("span.shared.end", null, "in both")),
    item.reasons.slice(0, 2).map(reason));
  return card(strategy, `Served by ${list.strategy}`,
    list.items.length ? h("ol.entries", null, list.items.map(entry)) : empty("No eligible item is left."));
}

export const explorer = {
  async controls(parameters) {
    const { kind, id, strategies } = choiceOf(parameters);
    const ready = (await api("strategies")).strategies.filter((each) => each.ready).map(({ name }) => name);
    const select = (label, name, options, chosen) => h("label", null, label,
      h("select", { name, id: `choose-${name}` }, [...new Set([...options, chosen])].map((each) => h("option", { selected: each === chosen }, each))));
    function onchange({ target: { name, value, form } }) {
      if (name === "kind") [form.elements.a.value, form.elements.b.value] = USUAL[value];
    }
    function onsubmit(event) {
      event.preventDefault();
      const { kind: chosen, subject, a, b } = Object.fromEntries(new FormData(event.target));
      const hash = `#explorer?${new URLSearchParams({ [chosen]: subject, a, b })}`;
      if (hash === location.hash) dispatchEvent(new Event("hashchange"));
      else location.hash = hash;
    }
    return [heading("Explorer", "Any user's history and list, or any item's neighbours, by two strategies side by side."),
      h("form.card.search", { onchange, onsubmit },
        select("Look up", "kind", ["user", "item"], kind),
        h("label", null, "Id", h("input", { name: "subject", id: "subject", value: id, required: true, maxlength: 512 })),
        select("Strategy", "a", ready, strategies[0]),
        select("Compared with", "b", ready, strategies[1]),
        h("button.primary", { id: "show" }, "Show"))];
  },

  async render(parameters) {
    const { kind, id, strategies } = choiceOf(parameters);
    if (!id) {
      const { items } = await api("trending?fields=title");
      return [items.length
        ? card("Trending now", "Enter an id above, or start from one of these",
          h("ol.entries", null, items.map((item) => h("li", null, itemLink(item.item_id, item.title)))))
        : notice("There is nothing to explore until events or items arrive.")];
    }
    const subject = kind === "user" ? { user_id: id } : { items: [id] };
    const [[titles, facts], ...lists] = await Promise.all([
      (kind === "user" ? userFacts : itemFacts)(id).catch((error) => [new Map(), card(id, null, empty(error.message))]),
      ...strategies.map((strategy) =>
        api("recommendations", { ...subject, strategy, explain: true, fields: ["title"] }).catch((error) => error)),
    ]);
    return [grid([facts, strategies.map((name, at) => listCard(name, lists[at], lists[1 - at], titles))], 290)];
  },
};
