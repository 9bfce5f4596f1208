import "./forms.js";
import { follow, keepFresh } from "./live.js";
import { openStage } from "./stage.js";
import { paintRun } from "./states.js";

const region = document.getElementById("region");
const run = document.getElementById("run");
const stage = document.getElementById("stage");
const paintTasks = stage && openStage(stage);

if (region) keepFresh(region);
if (run) {
  follow(run.dataset.frames, (text) => {
    const frame = JSON.parse(text);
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
addEventListener("click", (event) => {
  if (!event.target.closest(".menu")) document.querySelector(".menu[open]")?.removeAttribute("open");
});
