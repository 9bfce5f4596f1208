// Listening to the server.

import { morph } from "./morph.js";
import { showTimes } from "./times.js";

const notice = document.getElementById("offline");
const troubles = new Map();

/** While anything has a trouble, the page shows that it is not live. */
export function report(who, trouble) {
  if (trouble) troubles.set(who, trouble);
  else troubles.delete(who);
  notice.textContent = [...troubles.values()].at(-1) ?? "";
  document.body.classList.toggle("stale", troubles.size > 0);
}

/** It throws the server's own words, and leads to signing in if that is needed. */
export async function request(address, options) {
  const answer = await fetch(address, options).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (answer.status === 401 && !options?.method) location.reload();
  if (answer.ok) return answer;
  const problem = await answer.json().catch(() => ({ detail: `The server answered ${answer.status}.` }));
  throw Object.assign(new Error(answer.status === 401 ? "You are signed out. Sign in again in another tab." : problem.detail), problem);
}

/** Returns the function that stops it. A hidden tab lets go, as a browser has six connections. */
export function follow(url, onMessage, { resumeWith, onOpen } = {}) {
  let source, complaint, retry;
  const stop = () => {
    source?.close();
    clearTimeout(retry);
  };
  const calm = () => {
    clearTimeout(complaint);
    complaint = null;
    report(url, null);
  };
  const end = () => {
    stop();
    calm();
    document.removeEventListener("visibilitychange", start);
  };
  const start = () => {
    stop();
    if (document.hidden) return calm();
    source = new EventSource(url + (resumeWith?.() ?? ""));
    source.onmessage = (event) => onMessage(event.data);
    source.addEventListener("end", end);
    source.onopen = () => {
      calm();
      onOpen?.();
    };
    source.onerror = () => {
      complaint ??= setTimeout(() => report(url, "Not live. Trying to reach the server…"), 3000);
      // A browser gives up for good at any answer but a stream, such as a 503.
      if (source.readyState !== EventSource.CLOSED) return;
      retry = setTimeout(() => request(document.body.dataset.whoami).catch(() => {}).then(() => retry && start()), 1000);
    };
  };
  document.addEventListener("visibilitychange", start);
  start();
  return () => {
    end();
    retry = null;
  };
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

export async function fetchPage(address) {
  return showTimes(new DOMParser().parseFromString(await (await request(address, { signal: AbortSignal.timeout(20_000) })).text(), "text/html"));
}

/** Keeps each `data-region` as the server has it. Others hear of a change by the event `changed`. */
export function keepFresh({ live, source }) {
  const refresh = paced(async () => {
    dispatchEvent(new Event("changed"));
    try {
      const fresh = await fetchPage(source || location.href);
      for (const region of document.querySelectorAll("[data-region]")) {
        const twin = fresh.getElementById(region.id);
        if (twin) morph(region, twin);
      }
      report("regions", null);
    } catch (error) {
      report("regions", error.message);
    }
  });
  // The stream opens anew twice a minute, which also brings in what time alone has changed.
  let opened = 0;
  follow(live, refresh, { onOpen: () => opened++ && refresh() });
  addEventListener("done", refresh);
}
