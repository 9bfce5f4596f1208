// Panning and zooming the graph.

const MARGIN = 32;
const STEPS = { ArrowLeft: [80, 0], ArrowRight: [-80, 0], ArrowUp: [0, 80], ArrowDown: [0, -80] };

/** Returns the function that brings a node into view. */
export function viewport(canvas) {
  const svg = canvas.querySelector("svg");
  const world = svg.querySelector("#world");
  let [x, y, scale, dragged] = [0, 0, 1, 0];

  function move(right, down) {
    [x, y] = [x + right, y + down];
    world.setAttribute("transform", `translate(${x},${y}) scale(${scale})`);
  }
  function fit(smallest) {
    const { width, height } = svg.dataset;
    const room = [canvas.clientWidth - 2 * MARGIN, canvas.clientHeight - 2 * MARGIN];
    scale = Math.max(smallest, Math.min(1.1, room[0] / width, room[1] / height));
    x = Math.max(MARGIN, (canvas.clientWidth - width * scale) / 2);
    y = (canvas.clientHeight - height * scale) / 2;
    move(0, 0);
  }
  function zoom(factor, atX = canvas.clientWidth / 2, atY = canvas.clientHeight / 2) {
    const change = Math.min(3, Math.max(0.01, scale * factor)) / scale;
    scale *= change;
    move((atX - x) * (1 - change), (atY - y) * (1 - change));
  }
  function command(key) {
    if (key in STEPS) move(...STEPS[key]);
    else if (key === "0") fit(0.002);
    else if (["+", "=", "-"].includes(key)) zoom(key === "-" ? 0.8 : 1.25);
    else return false;
    return true;
  }
  function reveal(node) {
    const [it, all] = [node.getBoundingClientRect(), canvas.getBoundingClientRect()];
    const outside = (low, high) => (low > 0 ? low + MARGIN : high < 0 ? high - MARGIN : 0);
    move(outside(all.left - it.left, all.right - it.right), outside(all.top - it.top, all.bottom - it.bottom));
  }

  svg.addEventListener("wheel", (event) => {
    event.preventDefault();
    const { left, top } = canvas.getBoundingClientRect();
    zoom(Math.exp(-event.deltaY * (event.ctrlKey ? 0.01 : 0.002)), event.clientX - left, event.clientY - top);
  }, { passive: false });
  svg.addEventListener("pointerdown", () => (dragged = 0));
  svg.addEventListener("pointermove", (event) => {
    if (event.buttons !== 1) return;
    dragged += Math.hypot(event.movementX, event.movementY);
    if (dragged > 4) svg.setPointerCapture(event.pointerId); // So that the drag is no click on a node.
    move(event.movementX, event.movementY);
  });
  svg.addEventListener("focusin", (event) => event.target.matches(":focus-visible") && reveal(event.target));
  canvas.addEventListener("keydown", (event) => {
    if (!(event.ctrlKey || event.metaKey || event.altKey) && command(event.key)) event.preventDefault();
  });
  canvas.addEventListener("click", (event) => command(event.target.dataset.zoom ?? ""));
  fit(0.6);
  return reveal;
}
