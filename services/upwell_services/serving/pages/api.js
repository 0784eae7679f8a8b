// Calls to the API. When it wants a key, the page asks, and keeps the key for this tab only.

import { h } from "./dom.js";

const slot = (right) => `upwell-${right}-key`;
let asking = null; // calls that are refused together share one dialog

export const hasKey = () => sessionStorage.getItem(slot("read")) !== null;

export function forgetKey() {
  sessionStorage.removeItem(slot("read"));
  location.reload();
}

function askForKey(right, wasRefused) {
  const input = h("input", { type: "password", required: true, pattern: "[ -~]+", autocomplete: "off" });
  const form = h("form", { method: "dialog" },
    h("h2", { id: "key-heading" }, `Enter a ${right} key`),
    h("p.soft", null, `Use one of this server's ${right}_keys. It is kept until you close this tab.`),
    wasRefused && h("p.problem", { role: "alert" }, `That is not a ${right} key of this server.`),
    h("label", null, "API key", input),
    h("button.primary", null, "Continue"));
  const dialog = h("dialog", { "aria-labelledby": "key-heading", closedby: "none" }, form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => {
    if (input.value) sessionStorage.setItem(slot(right), input.value);
    dialog.remove();
    asking = null;
    resolve();
  }));
}

export async function api(path, body, right = "read") {
  for (;;) {
    const key = sessionStorage.getItem(slot(right));
    const reply = await fetch(new URL(`../v1/${path}`, import.meta.url), {
      method: body ? "POST" : "GET",
      body: body && JSON.stringify(body),
      headers: key ? { authorization: `Bearer ${key}` } : {},
      signal: AbortSignal.timeout(30_000),
    }).catch(() => { throw new Error("The server does not answer."); });
    if (reply.ok) return reply.json();
    if (reply.status !== 401 && !(reply.status === 403 && key)) {
      const { detail } = await reply.json().catch(() => ({}));
      throw new Error(detail ?? `The server answered ${reply.status}.`);
    }
    if (key === sessionStorage.getItem(slot(right))) {
      sessionStorage.removeItem(slot(right));
      asking ??= askForKey(right, key !== null);
    }
    await asking;
  }
}
