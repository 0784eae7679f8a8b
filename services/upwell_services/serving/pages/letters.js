// The latest dead letters. Reading them walks the bus, so this view does not refresh itself.

import { api } from "./api.js";
import { h } from "./dom.js";
import { card, count, dateTime, heading, notice } from "./parts.js";

const letterCard = (letter) => card(letter.reason,
  `${letter.kind}, partition ${letter.partition}, offset ${letter.offset}, ${dateTime(letter.bus_time)}`,
  h("pre", null, letter.message ?? (letter.message_base64 ? `base64: ${letter.message_base64}` : "No message"), letter.truncated && "…"));

export const letters = {
  controls: () => [heading("Dead letters", "Messages that the consumer refused. Fix the cause, then run: upwell dead-letters --replay",
    h("button", { id: "again", onclick: () => dispatchEvent(new Event("hashchange")) }, "Refresh"))],

  async render() {
    const { letters: found, count: held, complete } = await api("dead-letters?n=50");
    if (!found.length) return [notice("There are no dead letters.")];
    const extent = complete
      ? `The latest ${found.length} of ${count(held)}.`
      : `There are over ${count(held)}, so these are not the latest. The command upwell dead-letters prints them all.`;
    return [h("p.soft", null, extent), ...found.map(letterCard)];
  },
};
