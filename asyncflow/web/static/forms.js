// A form with `data-api` is sent to the API as JSON, after a question if it needs one.

import { complain, read } from "./fields.js";
import { request } from "./live.js";
import { asShown } from "./times.js";
import { tell, tellOnNextPage } from "./toast.js";

const dialog = document.getElementById("confirm");
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const listed = ({ total, names }) => [...names, ...(total > names.length ? [`and ${total - names.length} more`] : [])];
const nameIn = (form) => form.querySelector("[data-kind=path]")?.value;
const dryRun = async (form, members) => (await send(form, [...members, '"dry_run":true'])).json();

/** Each gives the question to ask first, if there is one. `total` holds the server to its answer. */
const PREVIEWS = {
  async clear(form, members) {
    const found = await dryRun(form, members);
    if (!found.total) throw new Error("That would clear nothing.");
    return { question: `${count(found.total, "task")} will run again`, lines: listed(found), total: found.total };
  },
  async mark(form, members, button) {
    const { freed, ...found } = await dryRun(form, members);
    if (!found.total) throw new Error("No instance is in that state any more.");
    const lines = [...listed(found), ...listed(freed).map((name) => `Then ${name} may run`)];
    return { question: `Mark ${count(found.total, "task")} as ${button.value}, without running`, lines, total: found.total };
  },
  async cancel(form, members) {
    const found = await dryRun(form, members);
    return { question: `Cancel this run, with ${count(found.total, "unfinished task")}?`, lines: listed(found) };
  },
  async resume(form, members) {
    const found = await dryRun(form, members);
    return { question: `Go on under the DAG as it is now, with ${count(found.total, "task")} to run?`, lines: listed(found) };
  },
  async backfill(form, members) {
    const { total, first, last, existing, again, marked } = await dryRun(form, members);
    const lines = [`${first} to ${last}`, `${count(total - existing, "new run")}`, `${again} of the ${existing} that exist will run again`];
    lines.push(...marked.map((name) => `So will ${name}, and what is below it`));
    return { question: `The range has ${count(total, "run")}`, lines: existing ? lines : lines.slice(0, 1) };
  },
  async overdue(form) {
    const { runs, first, text } = await (await request(`${form.dataset.api.split(" ")[1]}/overdue`)).json();
    return runs && { question: `Unpausing makes ${text.replace(first, asShown(first))}` };
  },
  replace(form) {
    const isKnown = [...form.closest("section").querySelectorAll("tr")].some((row) => row.dataset.key === nameIn(form));
    return isKnown && { question: `Replace what ${nameIn(form)} is set to?` };
  },
};

function send(form, members) {
  const [method, base] = form.dataset.api.split(" ");
  return request(nameIn(form) ? `${base}/${encodeURIComponent(nameIn(form))}` : base, {
    method,
    headers: { "content-type": "application/json" },
    body: `{${members}}`,
  });
}

function confirmed(verb, { question, lines = [] }) {
  const items = lines.map((textContent) => Object.assign(document.createElement("li"), { textContent }));
  dialog.querySelector("h2").textContent = question;
  dialog.querySelector("ul").replaceChildren(...items);
  dialog.querySelector(".primary").textContent = verb;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((settle) => (dialog.onclose = () => settle(dialog.returnValue === "yes")));
}

async function submit(live, button) {
  const { members, errors } = read(live, button);
  const form = live.cloneNode(true); // An update may change it while the question is open.
  const { preview, confirm, then, page, checks } = form.dataset;
  if (errors.length) {
    const more = checks === undefined ? {} : await dryRun(form, members).catch((error) => error);
    return complain(live, [...errors, ...(more.errors ?? [])]);
  }
  complain(live, []);
  const doubt = preview ? await PREVIEWS[preview](live, members, button) : confirm && { question: confirm };
  if (doubt && !(await confirmed(button.textContent || button.title, doubt))) return;
  const answer = await send(form, doubt?.total ? [...members, `"expected":${doubt.total}`] : members);
  const [kind, ...words] = (answer.headers.get("asyncflow-outcome") ?? "good Done.").split(" ");
  const result = await answer.json();
  (then === "stay" ? tell : tellOnNextPage)(decodeURIComponent(words.join(" ")), kind);
  if (then === "run") location.assign(`${page}?${new URLSearchParams({ run: result.run_id })}`);
  else if (then === "page") location.assign(page);
  else if (then === "stay") dispatchEvent(new Event("done"));
  else location.reload();
}

addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.api) return;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  tell("");
  await submit(form, event.submitter).catch(({ message, errors }) => {
    if (form.isConnected && form.noValidate) complain(form, errors ?? [{ message }]);
    else tell(message, "bad");
  });
  form.ariaBusy = null;
});
