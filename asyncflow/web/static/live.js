// Listening to the server.

const notice = document.getElementById("offline");

/** Returns the function that stops it. A hidden tab lets go, as a browser has six connections. */
export function follow(url, onMessage, { resumeWith } = {}) {
  let source, complaint;
  const stop = () => {
    source?.close();
    clearTimeout(complaint);
    complaint = null;
  };
  const end = () => {
    stop();
    document.removeEventListener("visibilitychange", start);
  };
  const start = () => {
    stop();
    if (document.hidden) return;
    source = new EventSource(url + (resumeWith?.() ?? ""));
    source.onmessage = (event) => onMessage(event.data);
    source.addEventListener("end", end);
    source.onopen = () => {
      clearTimeout(complaint);
      complaint = null;
      notice.textContent = "";
    };
    source.onerror = () => {
      complaint ??= setTimeout(() => (notice.textContent = "Not live. Reload if this lasts."), 3000);
    };
  };
  document.addEventListener("visibilitychange", start);
  start();
  return end;
}

/** Calls never overlap, and one that was slow is followed by a longer rest. */
export function paced(work, rest = 200) {
  let isBusy = false;
  let isWanted = false;
  return async () => {
    isWanted = true;
    if (isBusy) return;
    isBusy = true;
    while (isWanted) {
      isWanted = false;
      const began = performance.now();
      await work().catch(console.warn);
      await new Promise((go) => setTimeout(go, rest + 4 * (performance.now() - began)));
    }
    isBusy = false;
  };
}

/** Replaces an element's content, and keeps the keyboard's place in it. */
export function replace(element, nodes) {
  const controls = () => [...element.querySelectorAll("a, button, input, summary, [tabindex]")];
  const place = controls().indexOf(document.activeElement);
  element.replaceChildren(...nodes);
  controls()[place]?.focus({ preventScroll: true });
}

export const parse = (html) => new DOMParser().parseFromString(html, "text/html");

export function keepFresh(region) {
  let shown = region.innerHTML;
  const refresh = async () => {
    const answer = await fetch(location.href);
    const fresh = answer.ok && parse(await answer.text()).getElementById(region.id);
    if (!fresh || fresh.innerHTML === shown) return;
    shown = fresh.innerHTML;
    for (const each of region.querySelectorAll("details[id]")) {
      fresh.querySelector(`#${each.id}`)?.toggleAttribute("open", each.open);
    }
    replace(region, fresh.childNodes);
  };
  follow(region.dataset.live, paced(refresh));
}
