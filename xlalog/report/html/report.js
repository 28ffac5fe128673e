"use strict";
// The page is complete without this script, which adds sorting, searching and the theme switch.

function addSorting(table) {
  const headers = [...table.tHead.rows[0].cells];
  const body = table.tBodies[0];
  const collator = new Intl.Collator("en", { numeric: true });
  headers.forEach((header, column) => {
    const isNumber = header.classList.contains("number");
    const key = ({ cells }) =>
      isNumber ? Number(cells[column].dataset.value) : cells[column].textContent.trim();
    const compare = isNumber ? (a, b) => a - b : collator.compare;
    const button = document.createElement("button");
    button.append(...header.childNodes);
    header.append(button);
    button.addEventListener("click", () => {
      const now = header.getAttribute("aria-sort");
      const descending = now ? now === "ascending" : isNumber;
      headers.forEach((other) => other.removeAttribute("aria-sort"));
      header.setAttribute("aria-sort", descending ? "descending" : "ascending");
      const rows = [...body.rows].map((row) => [key(row), row]);
      rows.sort(([a], [b]) => (descending ? compare(b, a) : compare(a, b)));
      body.append(...rows.map(([, row]) => row));
    });
  });
}

function addSearching(box) {
  const input = box.querySelector("input");
  const rows = [...box.closest("section").querySelectorAll("tbody tr")];
  box.hidden = false;
  input.addEventListener("input", () => {
    const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
    for (const row of rows) {
      const text = row.textContent.toLowerCase();
      row.hidden = !words.every((word) => text.includes(word));
    }
    const matches = rows.filter((row) => !row.hidden).length;
    box.querySelector("output").value = words.length ? `${matches} of ${rows.length} rows` : "";
  });
}

function addThemeSwitch(button) {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => (root.style.colorScheme ? root.style.colorScheme === "dark" : system.matches);
  const label = () => {
    button.textContent = isDark() ? "Light" : "Dark";
    button.setAttribute("aria-label", `${button.textContent} theme`);
  };
  button.addEventListener("click", () => {
    root.style.colorScheme = isDark() ? "light" : "dark";
    label();
  });
  system.addEventListener("change", label);
  label();
  button.hidden = false;
}

function openLinkedSite() {
  const row = document.querySelector("tr:target");
  if (row) {
    row.hidden = false;
    row.querySelector("details")?.setAttribute("open", "");
  }
}

document.querySelectorAll("table").forEach(addSorting);
document.querySelectorAll(".search").forEach(addSearching);
addThemeSwitch(document.getElementById("theme"));
addEventListener("hashchange", openLinkedSite);
openLinkedSite();
