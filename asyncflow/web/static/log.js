// A try's log: its end at first, then more as it comes, and earlier lines on request.

import { follow } from "./live.js";

const MOST_LIVE_CHARACTERS = 1_000_000;

function asNodes({ entries }) {
  return entries.map(({ time, level, text }) => {
    const line = document.createElement("div");
    line.textContent = text.replace(/\x1b\[[0-9;]*m/g, "") || " ";
    Object.assign(line, { className: level, title: `${time} ${level}` });
    return line;
  });
}

/** Returns the function that stops following it. */
export function showLog(box) {
  const [earlier, lines] = [box.querySelector("button"), box.querySelector(".lines")];
  let [before, after, size] = [null, 0, 0];
  const startAt = (place) => ([before, earlier.hidden] = [place, place === null]);

  earlier.onclick = async () => {
    const page = await (await fetch(`${box.dataset.page}&before=${before}`)).json();
    const height = box.scrollHeight;
    lines.prepend(...asNodes(page));
    startAt(page.before);
    box.scrollTop += box.scrollHeight - height;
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
    lines.append(...asNodes(page));
    after = page.after;
    if (isAtEnd) box.scrollTop = box.scrollHeight;
  }
  return follow(box.dataset.events, add, { resumeWith: () => `&after=${after}` });
}
