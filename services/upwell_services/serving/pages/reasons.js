// The API's reasons, in plain words.

const CROWD = new Map(Object.entries({
  trending: "Trending right now",
  window: "Popular lately",
  popular: "An all-time favourite",
  hot: "Getting attention just now",
  segment: "Popular with similar people",
  interests: "Matches a stated interest",
}));
const PERSONAL = new Map(Object.entries({
  next: "People go on to this after",
  "just-after": "Just now, people went here after",
  together: "Often seen with",
  cooccurrence: "Often chosen with",
  "bought-together": "Often bought with",
  content: "Has much in common with",
  "session-knn": "From other visits that included",
}));
const RULES = new Map(Object.entries({
  pin: "Pinned here",
  promote: "Promoted",
  explore: "New, and getting its chance",
  boost: "Boosted",
  bury: "Moved to the end",
  fade: "Shown often, and passed over",
  fill: "Popular, and fills the list",
}));

/** `nameOf` gives the words for an item id. */
export function inWords({ rule, signal, because }, nameOf) {
  if (rule) return RULES.get(rule) ?? rule;
  if (CROWD.has(signal)) return CROWD.get(signal);
  if (!because?.length) return "Fits the history as a whole";
  return `${PERSONAL.get(signal) ?? "Liked by people who like"} ${nameOf(because[0])}`;
}
