// A task's panel. What it shows is in the page's address.

import { fetchPage, paced } from "./live.js";
import { showLog } from "./log.js";
import { morph } from "./morph.js";

export function panel(stage, onSelect) {
  const aside = stage.querySelector("#panel");
  const selected = () => new URLSearchParams(location.search).get("task");
  let [lines, stopLog, latest, tick] = [null, null, 0, null];
  aside.hidden = !selected();

  function tendLog() {
    if (lines === aside.querySelector(".lines")) return;
    stopLog?.();
    lines = aside.querySelector(".lines");
    stopLog = lines && showLog(aside.querySelector("#log"));
  }
  async function fill() {
    const turn = ++latest;
    const query = new URLSearchParams(location.search);
    query.set("run", stage.dataset.run);
    clearTimeout(tick);
    const fresh = selected() && (await fetchPage(`${stage.dataset.panel}?${query}`).catch((error) => error));
    if (turn !== latest) return;
    const isLost = fresh instanceof Error;
    if (!isLost) morph(aside, fresh ? fresh.body : document.createElement("div"));
    else if (!aside.firstElementChild) aside.replaceChildren(fresh.message);
    tendLog();
    // A try's time and its XComs change without an event.
    if (isLost || aside.querySelector("[data-ticks]")) tick = setTimeout(refresh, 1000);
  }
  /** Nothing of the task before stays to be pressed. */
  function load() {
    aside.replaceChildren();
    tendLog();
    aside.hidden = !selected();
    onSelect(selected());
    return fill();
  }
  async function open(query) {
    for (const group of new URLSearchParams(location.search).getAll("flip")) {
      if (!query.has("flip", group)) query.append("flip", group);
    }
    query.set("run", stage.dataset.run);
    history.pushState(null, "", `?${query}`);
    await load();
    if (!aside.hidden) aside.focus({ preventScroll: true });
  }
  const refresh = paced(fill);

  aside.addEventListener("click", (event) => {
    const link = event.target.closest("a:not([data-leaves], .prose a)");
    if (event.target.matches("[data-close]")) open(new URLSearchParams());
    else if (link && !(event.ctrlKey || event.metaKey)) {
      event.preventDefault();
      open(new URL(link.href).searchParams);
    }
  });
  addEventListener("done", refresh);
  addEventListener("popstate", load);
  addEventListener("keydown", (event) => {
    const isFree = selected() && !document.querySelector("dialog[open]");
    if (event.key === "Escape" && isFree) open(new URLSearchParams());
  });
  return { open, load, refresh, selected };
}
