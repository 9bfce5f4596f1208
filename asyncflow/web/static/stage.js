// The graph's page: its nodes, and the panel beside them.

import { paced, request } from "./live.js";
import { panel } from "./panel.js";
import { paintGroup, paintTask } from "./states.js";
import { viewport } from "./viewport.js";

/** Returns the function that paints the tasks that have changed. */
export function openStage(stage) {
  const canvas = stage.querySelector("#canvas");
  const nodes = new Map([...stage.querySelectorAll("[data-task]")].map((n) => [n.dataset.task, n]));
  const folded = [...stage.querySelectorAll("[data-tasks]")].map((n) => [n, JSON.parse(n.dataset.tasks)]);
  const standings = new Map();
  let reveal;
  const aside = panel(stage, (task) => {
    const before = stage.querySelector(".selected");
    before?.classList.remove("selected");
    nodes.get(task)?.classList.add("selected");
    if (!task) before?.focus();
    else if (nodes.has(task)) reveal?.(nodes.get(task));
  });
  if (canvas.querySelector("svg")) reveal = viewport(canvas);
  aside.load();

  function activate(target) {
    const { task, group } = target.closest("[data-task], [data-group]")?.dataset ?? {};
    if (task) aside.open(new URLSearchParams({ task }));
    if (!group) return;
    const query = new URLSearchParams(location.search);
    if (query.has("flip", group)) query.delete("flip", group);
    else query.append("flip", group);
    query.set("run", stage.dataset.run);
    location.search = query;
  }
  canvas.addEventListener("click", (event) => activate(event.target));
  canvas.addEventListener("keydown", (event) => ["Enter", " "].includes(event.key) && activate(event.target));

  async function lookForNewerRun() {
    const [newest] = (await (await request(stage.dataset.runs)).json()).items;
    if (!newest || newest.run_id === stage.dataset.latest) return;
    if (stage.dataset.latest) stage.querySelector("#newer")?.removeAttribute("hidden");
    else location.replace(location.pathname);
  }

  function paint(tasks, isFirst) {
    const changed = new Set();
    for (const [task, standing] of Object.entries(tasks)) {
      if (JSON.stringify(standings.get(task)) === JSON.stringify(standing)) continue;
      standings.set(task, standing);
      if (nodes.has(task)) paintTask(nodes.get(task), standing);
      changed.add(task);
    }
    // Why a task waits changes with the others.
    const waits = ["waiting", "queued"].includes(standings.get(aside.selected())?.[0]);
    if (!isFirst && (changed.has(aside.selected()) || (waits && changed.size))) aside.refresh();
    for (const [node, names] of folded) {
      paintGroup(node, names.map((name) => standings.get(name)?.[0] ?? "waiting"));
    }
  }
  if (stage.dataset.run) paint(JSON.parse(stage.dataset.standings), true);
  addEventListener("changed", paced(lookForNewerRun));
  return paint;
}
