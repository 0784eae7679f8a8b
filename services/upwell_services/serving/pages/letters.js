// The latest dead letters. This view does not refresh itself, so that one can be read and copied.

import { api } from "./api.js";
import { h } from "./dom.js";
import { card, count, dateTime, heading, notice } from "./parts.js";

const origin = ({ kind, partition, offset, bus_time: time }) =>
  [kind, offset !== undefined && `partition ${partition}, offset ${offset}`, time && dateTime(time)].filter(Boolean).join(", ");

const letterCard = (letter) => card(letter.reason, origin(letter),
  h("pre", null, letter.message ?? (letter.message_base64 ? `base64: ${letter.message_base64}` : "No message"), letter.truncated && "…"));

export const letters = {
  controls: () => [heading("Dead letters", "Messages that the consumer refused. Fix the cause, then run: upwell dead-letters --replay",
    h("button", { id: "again", onclick: () => dispatchEvent(new Event("hashchange")) }, "Refresh"))],

  async render() {
    const { letters: found, count: held } = await api("dead-letters?n=50");
    if (!found.length) return [notice("There are no dead letters.")];
    return [h("p.soft", null, `The latest ${found.length} of ${count(held)}.`), ...found.map(letterCard)];
  },
};
