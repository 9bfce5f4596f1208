// A task's panel. What it shows is in the page's address.

import { paced, parse, replace } from "./live.js";
import { showLog } from "./log.js";

export function panel(stage, onSelect) {
  const aside = stage.querySelector("#panel");
  const selected = () => new URLSearchParams(location.search).get("task");
  let [shown, stopLog, latest] = ["", null, 0];
  let isEdited = false;
  aside.hidden = !selected();

  async function fill(yieldsToEdits = false) {
    const turn = ++latest;
    const query = new URLSearchParams(location.search);
    query.set("run", stage.dataset.run);
    const answer = selected() && (await fetch(`${stage.dataset.panel}?${query}`));
    if (answer?.status === 401) location.reload(); // Which leads to signing in.
    const text = answer ? await answer.text() : "";
    if (turn !== latest || text === shown || (yieldsToEdits && isEdited)) return;
    shown = text;
    stopLog?.();
    replace(aside, !answer || answer.ok ? parse(text).body.childNodes : [JSON.parse(text).detail]);
    const log = aside.querySelector("#log");
    stopLog = log && showLog(log);
  }
  function load() {
    isEdited = false;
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
  const refresh = paced(async () => isEdited || fill(true));

  aside.addEventListener("click", (event) => {
    const link = event.target.closest("a:not([data-leaves], .prose a)");
    if (event.target.matches("[data-close]")) open(new URLSearchParams());
    else if (link && !(event.ctrlKey || event.metaKey)) {
      event.preventDefault();
      open(new URL(link.href).searchParams);
    }
  });
  aside.addEventListener("input", (event) => (isEdited ||= !!event.target.closest(".ask")));
  aside.addEventListener("done", load);
  addEventListener("popstate", load);
  addEventListener("keydown", (event) => {
    const isFree = selected() && !document.querySelector("dialog[open]");
    if (event.key === "Escape" && isFree) open(new URLSearchParams());
  });
  return { open, load, refresh, selected };
}
