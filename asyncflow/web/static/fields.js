// A form's controls as JSON, and each error beside its control.

import { asMoment } from "./times.js";

function isUntouched(control) {
  if (control.type === "checkbox") return control.checked === control.defaultChecked;
  if (control.type === "select-one") return control.selectedOptions[0].defaultSelected;
  return control.value === control.defaultValue;
}

function asNumber(text) {
  if (!Number.isFinite(Number(text))) throw new Error(`${text} is not a number.`);
  return /^-?[1-9]\d*$/.test(text) ? text : String(Number(text));
}

/** JSON stays text throughout, as parsing would round a long number. */
function asJson({ value, checked, dataset: { kind = "string", in: within, nullable, changed } }) {
  const lines = value.split("\n").map((line) => line.trim()).filter(Boolean);
  if (kind === "boolean") return String(checked);
  if (!lines.length && nullable !== undefined) return "null";
  if (kind === "string") return value || within || changed !== undefined ? JSON.stringify(value) : null;
  if (kind === "lines") return JSON.stringify(lines);
  if (kind === "numbers") return `[${lines.map(asNumber)}]`;
  if (!lines.length) return within && kind !== "members" ? "null" : null;
  if (kind === "number") return asNumber(value);
  if (kind === "moment") return JSON.stringify(asMoment(value));
  try {
    JSON.parse(value);
  } catch {
    throw new Error("This is not JSON. Text needs double quotes around it.");
  }
  if (kind === "members" && !value.trim().startsWith("{")) throw new Error("This must be a JSON object.");
  return value.trim();
}

const fieldOf = ({ name, dataset }) => (dataset.in && dataset.kind !== "members" ? `${dataset.in}.${name}` : name);

/** The members of the JSON object that it sends, and the errors of the controls that are left out. */
export function read(form, submitter) {
  const [members, nested, lists, errors] = [[], {}, {}, []];
  const member = (name, json) => `${JSON.stringify(name)}:${json}`;
  for (const control of form.querySelectorAll("[name]")) {
    const { kind, in: within, always, changed } = control.dataset;
    const isLeftAsItIs = (within || changed !== undefined) && always === undefined && isUntouched(control);
    try {
      if (!control.validity.valid) throw new Error(control.validationMessage);
      if (kind === "path" || isLeftAsItIs || (control.matches("button") && control !== submitter)) continue;
      if (kind === "item") {
        (lists[control.name] ??= []).push(...(control.checked ? [control.value] : []));
        continue;
      }
      const json = asJson(control);
      const text = json && (kind === "members" ? json.slice(1, -1).trim() : member(control.name, json));
      if (text) (within ? (nested[within] ??= []) : members).push(text);
    } catch ({ message }) {
      errors.push({ field: fieldOf(control), message });
    }
  }
  for (const [name, list] of Object.entries(lists)) members.push(member(name, JSON.stringify(list)));
  for (const [name, texts] of Object.entries(nested)) members.push(member(name, `{${texts}}`));
  return { members, errors };
}

/** A control gets the first of its errors. One that is no control's goes at the form's end. */
export function complain(form, errors) {
  for (const each of form.querySelectorAll(".complaint")) each.remove();
  const controls = [...form.querySelectorAll("[name]:not([type=hidden], button)")];
  for (const control of controls) control.ariaInvalid = null;
  for (const { field, message } of errors) {
    const control = controls.find((each) => fieldOf(each) === field);
    if (control?.ariaInvalid) continue;
    const note = Object.assign(document.createElement("small"), { className: "complaint", role: "alert", textContent: message });
    (control?.closest(".field, fieldset") ?? form).append(note);
    if (control) control.ariaInvalid = "true";
    control?.closest("details")?.setAttribute("open", "");
  }
  form.querySelector("[aria-invalid]")?.focus();
}
