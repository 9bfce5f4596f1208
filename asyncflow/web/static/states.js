// Showing states.

const SYMBOLS = JSON.parse(document.body.dataset.symbols);
// What a folded group shows: the first of these that any of its tasks has.
const BY_URGENCY = `failed upstream_failed running up_for_retry up_for_reschedule deferred queued
  waiting success skipped`.split(/\s+/);

export function paintRun(bar, { state, reason }) {
  const badge = bar.querySelector("#run-state");
  bar.dataset.runState = badge.dataset.state = state;
  badge.textContent = `${SYMBOLS[state]} ${state}`;
  const parts = reason.split(/`([^`]+)`/);
  const asCode = (textContent) => Object.assign(document.createElement("code"), { textContent });
  bar.querySelector("#run-reason").replaceChildren(...parts.map((each, place) => (place % 2 ? asCode(each) : each)));
}

export function paintTask(node, [state, tries, counts]) {
  const note = node.querySelector(".note");
  const tally = Object.keys(SYMBOLS)
    .filter((each) => counts?.[each])
    .map((each) => `${SYMBOLS[each]} ${counts[each].toLocaleString("en")}`);
  node.dataset.state = state;
  node.setAttribute("aria-label", `${node.dataset.task ?? node.dataset.group}: ${state}`);
  node.querySelector(".symbol").textContent = SYMBOLS[state];
  note.textContent = tally.join("  ") || (tries > 1 ? `Try ${tries}` : note.dataset.note);
}

export function paintGroup(node, states) {
  const counts = {};
  for (const state of states) counts[state] = (counts[state] ?? 0) + 1;
  paintTask(node, [BY_URGENCY.find((state) => counts[state]), 0, counts]);
}
