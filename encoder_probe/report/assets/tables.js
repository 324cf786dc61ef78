"use strict";
// Sorting by a click on a heading, and filtering by a search box. Unknown values always sort last.
const byText = new Intl.Collator("en", { numeric: true });
for (const table of document.querySelectorAll("table.sortable")) {
  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => heading.addEventListener("click", () => {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    headings.forEach((other) => other.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const rows = [...table.tBodies[0].rows].sort((first, second) => {
      const [a, b] = [first.cells[column], second.cells[column]];
      if (!("value" in a.dataset || "value" in b.dataset)) return sign * byText.compare(a.textContent, b.textContent);
      const [x, y] = [a, b].map((cell) => Number(cell.dataset.value?.replace("inf", "Infinity")));
      return Number.isNaN(x) - Number.isNaN(y) || sign * (x - y) || 0;
    });
    table.tBodies[0].append(...rows);
  }));
}
for (const box of document.querySelectorAll("input[data-filters]")) {
  box.addEventListener("input", () => {
    const words = box.value.toLowerCase().split(/\s+/);
    for (const row of document.getElementById(box.dataset.filters).tBodies[0].rows) {
      const content = [...row.cells].map((cell) => cell.textContent.toLowerCase()).join(" ");
      row.hidden = !words.every((word) => content.includes(word));
    }
  });
}
