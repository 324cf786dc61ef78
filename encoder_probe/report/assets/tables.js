"use strict";
// Sorting by a click on a heading, and filtering by a search box. Unknown values always sort last.
const byText = new Intl.Collator("en", { numeric: true });
const numberIn = (cell) => Number(cell.dataset.value?.replace("inf", "Infinity"));

function compareCells(a, b, sign) {
  const isNumeric = "value" in a.dataset || "value" in b.dataset;
  if (!isNumeric) return sign * byText.compare(a.textContent, b.textContent);
  const x = numberIn(a);
  const y = numberIn(b);
  if (Number.isNaN(x) || Number.isNaN(y)) return Number.isNaN(x) - Number.isNaN(y);
  return x === y ? 0 : sign * (x - y); // the difference of two infinities is NaN
}

for (const table of document.querySelectorAll("table.sortable")) {
  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => heading.addEventListener("click", () => {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    headings.forEach((other) => other.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const rows = [...table.tBodies[0].rows];
    rows.sort((first, second) => compareCells(first.cells[column], second.cells[column], sign));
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
