// Times, in the viewer's own zone or in UTC.

const isUtc = () => localStorage.getItem("asyncflow-zone") === "UTC";
const zone = () => (isUtc() ? "UTC" : Intl.DateTimeFormat().resolvedOptions().timeZone);

/** As a `datetime-local` control holds it. */
function onTheClock(date) {
  return new Date(date - (isUtc() ? 0 : date.getTimezoneOffset() * 60_000)).toISOString().slice(0, 19);
}

export const asMoment = (text) => new Date(isUtc() ? `${text}Z` : text).toISOString();

export const asShown = (moment) => onTheClock(new Date(moment)).replace("T", " ");

export function showTimes(root) {
  for (const each of root.querySelectorAll("time")) {
    each.textContent = asShown(each.dateTime).slice(0, each.dataset.length ?? 19);
    each.title = `${each.dateTime}, shown in ${zone()}`;
  }
  for (const each of root.querySelectorAll("[data-zone], #zone")) each.textContent = zone();
  for (const each of root.querySelectorAll("[data-moment]:not([data-moment=''])")) {
    each.defaultValue = onTheClock(new Date(each.dataset.moment)).replace(/:00$/, "");
  }
  return root;
}

showTimes(document);
document.getElementById("zone").onclick = () => {
  const typed = [...document.querySelectorAll("[data-kind=moment]")].filter((e) => e.value !== e.defaultValue && e.value);
  const moments = typed.map((each) => new Date(asMoment(each.value)));
  localStorage.setItem("asyncflow-zone", isUtc() ? "" : "UTC");
  typed.forEach((each, place) => (each.value = onTheClock(moments[place])));
  showTimes(document);
};
