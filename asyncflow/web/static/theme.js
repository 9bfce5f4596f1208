// Not a module, so that it runs before the first paint.
document.documentElement.dataset.theme = localStorage.getItem("asyncflow-theme") ?? "";

addEventListener("click", (event) => {
  if (event.target.id !== "theme") return;
  const root = document.documentElement.dataset;
  const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.theme = (root.theme || usual) === "dark" ? "light" : "dark";
  localStorage.setItem("asyncflow-theme", root.theme);
});
