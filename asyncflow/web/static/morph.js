// Making an element like a fresh one, in place, so that focus, scroll and what was typed survive.

const keyOf = (node) =>
  node.nodeType === Node.ELEMENT_NODE
    ? ["id", "data-key", "data-api", "href", "name", "value"].reduce(
        (key, name) => key || (node.getAttribute(name) && `${node.tagName} ${node.getAttribute(name)}`),
        "",
      ) || node.tagName
    : node.nodeName;
/** The reader, or another script, sets these. */
const OURS = new Set(["open", "aria-busy", "aria-invalid"]);

function patch(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
    return;
  }
  if (node.hasAttribute("data-keep")) return;
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (OURS.has(name) || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  morph(node, fresh);
}

export function morph(element, fresh) {
  const focused = document.activeElement;
  const present = [...element.childNodes].filter((node) => !node.classList?.contains("complaint"));
  const unused = Map.groupBy(present, keyOf);
  const wanted = [...fresh.childNodes].map((node) => {
    const twin = unused.get(keyOf(node))?.shift();
    if (twin) patch(twin, node);
    return twin ?? node;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  let place = element.firstChild;
  for (const node of wanted) {
    while (place?.classList?.contains("complaint")) place = place.nextSibling;
    if (node === place) place = node.nextSibling;
    else element.insertBefore(node, place);
  }
  if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}
