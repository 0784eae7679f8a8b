// The storefront. Each act is one event, sent with wait=true, and then every shelf is asked for again.

import { api } from "./api.js";
import { byId, empty, h } from "./dom.js";
import { inWords } from "./reasons.js";

const FIELDS = ["title", "price", "kind", "emoji", "colour"];
const DONE = { click: "Viewed", buy: "Bought", share: "Shared" };

let visitor, trail, department, picked, toastTimer;
let latest = 0; // a slow reply must not replace a newer one

const kindOf = (item) => item?.kind ?? item?.title ?? "product";
const emojiOf = (item) => item.emoji ?? "🛍️";
const personalReason = (item) => item.reasons.find(({ because }) => because?.length);
const nameOf = (id) => `your ${kindOf(trail.find(({ item }) => item.item_id === id)?.item)}`;

function shelves() {
  const last = trail[0]?.item;
  const category = department && [department];
  const personal = {
    id: "picks",
    title: last ? "Picked for you" : "Start anywhere",
    note: last ? "From everything you have done here" : "You are new, so this is what others like",
    query: { user_id: visitor, category, max_per: { kind: last ? 2 : 1 }, diversity: last ? 0 : 0.5 },
  };
  const related = last ? [{
    id: "together",
    unpadded: true,
    title: `Goes with your ${kindOf(last)}`,
    note: "From other shoppers' baskets",
    query: { items: [last.item_id], scenario: "bought-together", max_per: { kind: 3 } },
  }, {
    id: "alternatives",
    title: "Or instead",
    note: `Alternatives to ${last.title ?? last.item_id}`,
    query: { items: [last.item_id], scenario: "alternatives" },
  }] : [];
  const crowd = {
    id: "best",
    title: "Best sellers this week",
    note: "The same for everyone",
    query: { type: "buy", window: "7d", category, max_per: { kind: 1 } },
  };
  return [personal, ...related, crowd];
}

function product(item, place, list, isFresh) {
  const title = item.title ?? item.item_id;
  const button = (type, selector, verb, ...content) => h(selector,
    { "aria-label": `${verb} ${title}`, onclick: () => guarded(() => act(type, item, list)) }, content);
  const reason = personalReason(item) ?? item.reasons[0];
  return h("li.product", { "data-colour": item.colour, "--place": place },
    button("click", "button.view", "View",
      h("span.art", null, h("span", null, emojiOf(item))), h("span.name", null, title)),
    isFresh && h("span.fresh", null, "New pick"),
    typeof item.price === "number" && h("span.price", null, `$${item.price.toFixed(2)}`),
    h("p.why", null, inWords(reason, nameOf)),
    h("div.acts", null, button("buy", "button", "Buy", "Buy"), button("share", "button", "Share", "Share")));
}

/** Returns how many of the picks are new, or null if a later call took over. */
async function restock({ marking = false } = {}) {
  const turn = ++latest;
  const planned = shelves();
  const lists = await Promise.all(planned.map(({ query }) =>
    api("recommendations", { ...query, n: 6, explain: true, fields: FIELDS })));
  if (turn !== latest) return null;
  // A short list is filled with what is trending, which such a shelf's title would misdescribe.
  for (const list of lists.filter((_, at) => planned[at].unpadded)) list.items = list.items.filter(personalReason);
  const fresh = lists[0].items.filter((item) => marking && !picked.has(item.item_id));
  picked = new Set(lists[0].items.map((item) => item.item_id));
  byId("shelves").replaceChildren(...planned.map(({ id, title, note, unpadded }, at) =>
    h("section.shelf", { id, "aria-label": title, hidden: unpadded && !lists[at].items.length },
      h("header", null, h("h2", { tabindex: -1 }, title), h("p.soft", null, note)),
      lists[at].items.length
        ? h("ul", null, lists[at].items.map((item, place) => product(item, place, lists[at], fresh.includes(item))))
        : empty("Nothing is left for this shelf."))));
  byId("trail").replaceChildren(...(trail.length
    ? trail.slice(0, 8).map(({ type, item }) => h("li", null, `${emojiOf(item)} ${DONE[type]} ${kindOf(item)}`))
    : [h("li", null, "Nothing yet. Pick something below.")]));
  return fresh.length;
}

async function act(type, item, list) {
  const began = performance.now();
  const event = { anonymous_id: visitor, item_id: item.item_id, type, recommendation_id: list.recommendation_id };
  const { applied } = await api("events?wait=true", event, "write");
  trail.unshift({ type, item });
  const changed = await restock({ marking: true });
  if (changed === null) return;
  const heading = byId("picks").querySelector("h2");
  heading.focus({ preventScroll: true }); // the button that had the focus is gone
  heading.scrollIntoView({ block: "nearest" });
  const outcome = applied
    ? `${changed} of ${picked.size} picks changed, in ${Math.round(performance.now() - began)} ms.`
    : "The consumer is behind, so the shelves do not show it yet.";
  byId("toast").textContent = `${DONE[type]} ${item.title ?? item.item_id}. ${outcome}`;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), 6000);
}

async function showDepartments() {
  const { items } = await api("trending?n=200&fields=categories,emoji");
  const found = Map.groupBy(items.filter((item) => item.categories?.length), (item) => item.categories[0]);
  const chip = (name, label) => h("button", {
    "aria-pressed": String(name === department),
    onclick: ({ currentTarget }) => {
      department = name;
      for (const each of byId("departments").children) each.ariaPressed = each === currentTarget;
      guarded(restock);
    },
  }, label);
  byId("departments").replaceChildren(chip(undefined, "Everything"),
    ...[...found.keys()].sort().map((name) => chip(name, `${emojiOf(found.get(name)[0])} ${name}`)));
}

async function guarded(job) {
  try {
    await job();
    byId("problem").replaceChildren();
  } catch (error) {
    byId("problem").textContent = error.message;
    byId("problem").scrollIntoView({ block: "nearest" });
  }
}

function startOver() {
  visitor = `visitor-${crypto.getRandomValues(new Uint32Array(1))[0].toString(36)}`;
  [trail, department] = [[], undefined];
  byId("toast").replaceChildren();
  byId("behind").hash = `explorer?user=${visitor}`;
  guarded(() => Promise.all([restock(), showDepartments()]));
}

byId("restart").addEventListener("click", startOver);
startOver();
