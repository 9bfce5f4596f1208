// A form with `data-api` is sent to the API as JSON.

const dialog = document.getElementById("confirm");
const toast = document.getElementById("toast");
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const dryRun = (form, members) => send(form, [...members, '"dry_run":true']);
/** Each gives the question to ask first, if there is one. */
const PREVIEWS = {
  async clear(form, members) {
    const { total, names } = await dryRun(form, members);
    if (!total) throw new Error("That would clear nothing.");
    const rest = total > names.length ? [`and ${total - names.length} more`] : [];
    return [`${count(total, "task")} will run again`, [...names, ...rest]];
  },
  async backfill(form, members) {
    const { total, first, last } = await dryRun(form, members);
    return [`The range has ${count(total, "run")}`, [`${first} to ${last}`]];
  },
  async overdue(form) {
    const { runs, text } = await request(`${form.dataset.api.split(" ")[1]}/overdue`);
    return runs && [`Unpausing makes ${text}`];
  },
};

function isUntouched(control) {
  if (control.type === "checkbox") return control.checked === control.defaultChecked;
  if (control.type === "select-one") return control.selectedOptions[0].defaultSelected;
  return control.value === control.defaultValue;
}

/** JSON stays text throughout, as parsing would round a long number. */
function asJson({ name, value, checked, dataset: { kind = "string", in: within } }) {
  if (kind === "boolean") return String(checked);
  if (kind === "string") return value || within ? JSON.stringify(value) : null;
  if (!value.trim()) return within && kind !== "members" ? "null" : null;
  if (kind === "number") return /^-?[1-9]\d*$/.test(value) ? value : String(Number(value));
  try {
    JSON.parse(value);
  } catch (error) {
    throw new Error(`${name} is not JSON: ${error.message}`);
  }
  if (kind === "members" && !value.trim().startsWith("{")) throw new Error(`${name} must be an object.`);
  return value.trim();
}

function membersOf(form, submitter) {
  const [members, nested, lists] = [[], {}, {}];
  const member = (name, json) => `${JSON.stringify(name)}:${json}`;
  for (const control of form.querySelectorAll("[name]")) {
    const { kind, in: within, always } = control.dataset;
    const isLeftToDefault = within && always === undefined && isUntouched(control);
    if (kind === "path" || isLeftToDefault || (control.matches("button") && control !== submitter)) continue;
    if (kind === "item") {
      (lists[control.name] ??= []).push(...(control.checked ? [control.value] : []));
      continue;
    }
    const json = asJson(control);
    const text = json && (kind === "members" ? json.slice(1, -1).trim() : member(control.name, json));
    if (text) (within ? (nested[within] ??= []) : members).push(text);
  }
  for (const [name, list] of Object.entries(lists)) members.push(member(name, JSON.stringify(list)));
  for (const [name, texts] of Object.entries(nested)) members.push(member(name, `{${texts}}`));
  return members;
}

async function request(address, options) {
  const answer = await fetch(address, options);
  const content = await answer.json().catch(() => ({ detail: answer.statusText }));
  if (!answer.ok) throw new Error(content.detail);
  return content;
}

function send(form, members) {
  const [method, base] = form.dataset.api.split(" ");
  const name = form.querySelector("[data-kind=path]")?.value;
  return request(name ? `${base}/${encodeURIComponent(name)}` : base, {
    method,
    headers: { "content-type": "application/json" },
    body: `{${members}}`,
  });
}

function confirmed(verb, question, lines = []) {
  const items = lines.map((textContent) => Object.assign(document.createElement("li"), { textContent }));
  dialog.querySelector("h2").textContent = question;
  dialog.querySelector("ul").replaceChildren(...items);
  dialog.querySelector(".primary").textContent = verb;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((settle) => (dialog.onclose = () => settle(dialog.returnValue === "yes")));
}

async function submit(form, button) {
  const { preview, confirm, then, page } = form.dataset;
  const members = membersOf(form, button);
  const doubt = preview ? await PREVIEWS[preview](form, members) : confirm && [confirm];
  if (doubt && !(await confirmed(button.textContent || button.title, ...doubt))) return;
  const result = await send(form, members);
  if (then === "run") location.assign(`${page}?${new URLSearchParams({ run: result.run_id })}`);
  else if (then === "stay") form.dispatchEvent(new Event("done", { bubbles: true }));
  else location.reload();
}

addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.api) return;
  event.preventDefault();
  if (form.ariaBusy) return;
  [form.ariaBusy, toast.hidden] = ["true", true];
  await submit(form, event.submitter).catch((error) => {
    Object.assign(toast, { textContent: error.message, hidden: false });
  });
  form.ariaBusy = null;
});
toast.onclick = () => (toast.hidden = true);
