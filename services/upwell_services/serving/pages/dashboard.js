// Shows the view that the address names, and keeps it current.
// A view has `render(parameters)`, and may have `controls(parameters)` and `live`.

import { forgetKey, hasKey } from "./api.js";
import { byId, empty } from "./dom.js";
import { experiments } from "./experiments.js";
import { explorer } from "./explorer.js";
import { letters } from "./letters.js";
import { overview } from "./overview.js";
import { learned } from "./switch.js";

const REFRESH_MS = 5000;
const VIEWS = new Map(Object.entries({ overview, switch: learned, experiments, explorer, letters }));
let latest = 0; // a slow reply must not replace a newer view

function open() {
  const [asked, query] = location.hash.slice(1).split("?");
  const name = VIEWS.has(asked) ? asked : "overview";
  const [view, parameters, turn] = [VIEWS.get(name), new URLSearchParams(query), ++latest];
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  const focused = document.activeElement.id;
  let hasControls = false;
  byId("controls").replaceChildren();
  byId("view").replaceChildren(empty("Loading…"));

  async function refresh() {
    if (turn !== latest) return;
    let failure = "";
    try {
      if (hasControls && document.hidden) return;
      const [controls, content] = await Promise.all([hasControls || view.controls(parameters), view.render(parameters)]);
      if (turn !== latest) return;
      if (!hasControls) {
        byId("controls").replaceChildren(...controls);
        if (focused) byId(focused)?.focus();
      }
      hasControls = true;
      byId("view").replaceChildren(...content.filter(Boolean));
      byId("updated").textContent = `Updated ${new Date().toLocaleTimeString()}`;
      byId("forget").hidden = !hasKey();
    } catch (error) {
      failure = `${error.message} ${hasControls ? "What is shown is out of date. " : ""}Trying again…`;
      if (turn === latest && !hasControls) byId("view").replaceChildren();
    } finally {
      if (view.live || failure) setTimeout(refresh, REFRESH_MS);
    }
    if (turn !== latest) return;
    if (byId("problem").textContent !== failure) byId("problem").textContent = failure;
    byId("view").classList.toggle("stale", Boolean(failure));
  }
  refresh();
}

byId("forget").addEventListener("click", forgetKey);
addEventListener("hashchange", open);
open();
