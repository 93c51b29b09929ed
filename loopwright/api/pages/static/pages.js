// Every page works without this. It follows a job, numbers the source's lines, and copies commands.
"use strict";

function follow(pause = 500) {
  const again = () => follow(Math.min(1.1 * pause, 3000));
  setTimeout(() => {
    if (document.hidden) return again();
    // Unlike fetch, this gives a parsed document, so no text is ever turned into markup here.
    const request = new XMLHttpRequest();
    request.open("GET", location.pathname);
    request.responseType = "document";
    request.timeout = 15000;
    request.onloadend = () => {
      const silent = [0, 429].includes(request.status) || request.status >= 500;
      document.getElementById("silent").hidden = !silent;
      if (silent) return again();
      if (!request.response?.getElementById("following")) return location.reload();
      refresh(request.response);
      again();
    };
    request.send();
  }, pause);
}

function refresh(page) {
  document.title = page.title;
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    for (const open of part.querySelectorAll("details[open]")) page.getElementById(open.id)?.setAttribute("open", "");
    if (fresh.isEqualNode(part)) continue;
    const stops = () => [...part.querySelectorAll("a, summary")];
    const focused = stops().indexOf(document.activeElement);
    part.replaceChildren(...fresh.childNodes);
    stops()[focused]?.focus({ preventScroll: true });
  }
}

function numberLines(source, gutter) {
  const draw = () => {
    const count = source.value.split("\n").length;
    gutter.textContent = Array.from({ length: count }, (_, at) => at + 1).join("\n");
    gutter.scrollTop = source.scrollTop;
  };
  gutter.hidden = false;
  source.addEventListener("input", draw);
  source.addEventListener("scroll", () => (gutter.scrollTop = source.scrollTop));
  draw();
}

function selectLine(source, number) {
  const lines = source.value.split("\n");
  const start = lines.slice(0, number - 1).reduce((sum, line) => sum + line.length + 1, 0);
  source.focus({ preventScroll: true });
  source.setSelectionRange(start, start + (lines[number - 1] ?? "").length);
  source.scrollTop = (number - 5) * parseFloat(getComputedStyle(source).lineHeight);
}

if (document.getElementById("following")) follow();

const source = document.querySelector("textarea#source");
if (source) {
  numberLines(source, document.querySelector(".gutter"));
  if (source.dataset.line) selectLine(source, Number(source.dataset.line));
  source.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) source.form.requestSubmit();
  });
}

for (const button of navigator.clipboard ? document.querySelectorAll("[data-copy]") : []) {
  button.hidden = false;
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(document.getElementById(button.dataset.copy).textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}
