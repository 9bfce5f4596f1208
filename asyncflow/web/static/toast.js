// Saying what came of an action, even across the load of the next page.

const toast = document.getElementById("toast");
let fading;

/** `kind` is `good`, `note` or `bad`. Only the first fades by itself. */
export function tell(text, kind) {
  clearTimeout(fading);
  Object.assign(toast, { textContent: text, className: kind, hidden: !text });
  if (kind === "good") fading = setTimeout(() => (toast.hidden = true), 6000);
}

export const tellOnNextPage = (...words) => sessionStorage.setItem("asyncflow-toast", JSON.stringify(words));

tell(...JSON.parse(sessionStorage.getItem("asyncflow-toast") ?? '["", ""]'));
sessionStorage.removeItem("asyncflow-toast");
toast.onclick = () => (toast.hidden = true);
