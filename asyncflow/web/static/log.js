// A try's log: its end at first, then more as it comes, and earlier lines on request.

import { follow, request } from "./live.js";
import { tell } from "./toast.js";
import { showTimes } from "./times.js";

const MOST_LIVE_CHARACTERS = 1_000_000;

function asNodes({ entries }) {
  const lines = document.createDocumentFragment();
  const isWide = document.querySelector(".wide");
  for (const { time, level, text } of entries.flatMap((e) => e.text.split("\n").map((text) => ({ ...e, text })))) {
    const line = Object.assign(document.createElement("div"), { className: level, title: `${time} ${level}` });
    if (isWide) line.append(Object.assign(document.createElement("time"), { dateTime: time }));
    line.append(text || " ");
    lines.append(line);
  }
  return showTimes(lines);
}

/** Returns the function that stops following it. */
export function showLog(box) {
  const [earlier, lines] = [box.querySelector("button"), box.querySelector(".lines")];
  let [before, after, size] = [null, 0, 0];
  const startAt = (place) => ([before, earlier.hidden] = [place, place === null]);

  earlier.onclick = async () => {
    const wanted = before;
    earlier.disabled = true;
    try {
      const page = await (await request(`${box.dataset.page}&before=${wanted}`)).json();
      if (before !== wanted) return; // The log has skipped ahead meanwhile.
      const height = box.scrollHeight;
      lines.prepend(asNodes(page));
      startAt(page.before);
      box.scrollTop += box.scrollHeight - height;
    } catch (error) {
      tell(error.message, "bad");
    } finally {
      earlier.disabled = false;
    }
  };
  function add(text) {
    const page = JSON.parse(text);
    const isAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 40 || !after;
    size += text.length;
    if (page.before !== null || (isAtEnd && size > MOST_LIVE_CHARACTERS)) {
      lines.replaceChildren();
      startAt(page.before ?? after + 1);
      size = text.length;
    }
    lines.append(asNodes(page));
    after = page.after;
    if (isAtEnd) box.scrollTop = box.scrollHeight;
  }
  return follow(box.dataset.events, add, { resumeWith: () => `&after=${after}` });
}
