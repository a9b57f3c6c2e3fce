// Conveniences only: the page is complete without them. Text is only ever set as text.
"use strict";
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

// A link unfolds what it points at.
function reveal() {
  const target = document.getElementById(location.hash.slice(1));
  if (!target) return;
  const first = target.matches("section") ? target.querySelector("details") : target;
  for (let node = first; node; node = node.parentElement) if (node.matches("details")) node.open = true;
  target.scrollIntoView();
}
addEventListener("hashchange", reveal);
reveal();

const filter = document.getElementById("filter");
if (filter) {
  filter.hidden = false;
  filter.addEventListener("input", () => {
    const wanted = document.getElementById("search").value.trim().toLowerCase();
    const onlySurprises = document.getElementById("surprises").checked;
    for (const item of all("[data-name]")) {
      const { name, tone } = item.dataset;
      item.hidden = !name.toLowerCase().includes(wanted) || (onlySurprises && tone === "good");
    }
  });
}

for (const command of all(".command")) {
  const code = command.querySelector("code");
  const button = command.appendChild(document.createElement("button"));
  button.textContent = "Copy";
  button.addEventListener("click", async () => {
    // Where the clipboard is closed to the page, the command is at least selected.
    getSelection().selectAllChildren(code);
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  });
}

// A log matters most at its end.
for (const log of all(".log")) {
  log.parentElement.addEventListener("toggle", () => (log.scrollTop = log.scrollHeight));
}

function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log2(bytes) / 10));
  return `${+(bytes / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

for (const picture of all(".timeline")) {
  const [left, pitch, columns, micros] = picture.dataset.plot.split(" ").map(Number);
  picture.addEventListener("pointermove", (event) => {
    const { x } = new DOMPoint(event.clientX, 0).matrixTransform(picture.getScreenCTM().inverse());
    const column = Math.max(0, Math.min(columns - 1, Math.floor((x - left) / pitch)));
    const parts = [`at ${((column * micros) / columns / 1e6).toFixed(3)} s`];
    for (const series of all("[data-series]", picture)) {
      const value = Number(series.dataset.values.split(" ")[column]);
      if (value) parts.push(`${series.dataset.series}: ${series.matches(".write, .dirty") ? size(value) : value}`);
    }
    picture.querySelector(".pointer").setAttribute("transform", `translate(${left + (column + 0.4) * pitch})`);
    picture.closest("figure").querySelector("output").textContent = parts.join(" · ");
  });
}
