// Arithmetic on the fields of /v1/metrics. A `counts` is one period's fields.

import { sum } from "./parts.js";

/** The [rest of the name, value] of each field under a prefix. */
export const family = (counts, prefix) => Object.entries(counts)
  .filter(([field]) => field.startsWith(`${prefix}:`))
  .map(([field, value]) => [field.slice(prefix.length + 1), value]);

export const total = (counts, prefix) => sum(family(counts, prefix).map(([, value]) => value));

export function merged(periods) {
  const counts = {};
  for (const [field, value] of periods.flatMap(Object.entries)) counts[field] = (counts[field] ?? 0) + value;
  return counts;
}

/** The upper bound of the bucket that holds this quantile: Infinity for the last, null with no data. */
export function quantile(counts, histogram, share) {
  const buckets = family(counts, histogram).map(([bound, n]) => [bound === "inf" ? Infinity : Number(bound), n]);
  let left = share * total(counts, histogram);
  return buckets.sort((a, b) => a[0] - b[0]).find(([, n]) => (left -= n) <= 1e-9)?.[0] ?? null;
}

export function perList(counts, field) {
  const lists = total(counts, "lists");
  return lists ? (counts[field] ?? 0) / lists : null;
}
