import "./forms.js";
import { follow, keepFresh } from "./live.js";
import { showLog } from "./log.js";
import { openStage } from "./stage.js";
import { paintRun } from "./states.js";

const log = document.getElementById("log");
const run = document.getElementById("run");
const stage = document.getElementById("stage");
const paintTasks = stage && openStage(stage);

if (document.body.dataset.live) keepFresh(document.body.dataset);
if (log) showLog(log);
if (run) {
  let shape;
  follow(run.dataset.frames, (text) => {
    const frame = JSON.parse(text);
    if (stage && (shape ??= frame.run.shape) !== frame.run.shape) location.reload(); // It has other tasks now.
    paintRun(run, frame.run);
    paintTasks?.(frame.tasks);
  });
}
addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  if (event.key === "/" && search && !event.target.matches("input, textarea")) {
    event.preventDefault();
    search.focus();
  }
});
addEventListener("change", (event) => event.target.matches(".filters select") && event.target.form.submit());
addEventListener("click", (event) => {
  if (!event.target.closest(".menu")) document.querySelector(".menu[open]")?.removeAttribute("open");
});
