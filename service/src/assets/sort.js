// Sorts a table by the column whose header is pressed: numbers largest first, text from A.
for (const button of document.querySelectorAll("table.sortable th button")) {
  button.addEventListener("click", () => {
    const header = button.parentElement;
    const body = header.closest("table").tBodies[0];
    const isNumber = header.classList.contains("number");
    const before = header.getAttribute("aria-sort");
    const ascending = before ? before === "descending" : !isNumber;
    const compare = (a, b) =>
      isNumber ? a.dataset.value - b.dataset.value : a.textContent.localeCompare(b.textContent, "en", { numeric: true });
    const rows = [...body.rows].sort((a, b) => (ascending ? 1 : -1) * compare(a.cells[header.cellIndex], b.cells[header.cellIndex]));
    for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", ascending ? "ascending" : "descending");
    body.append(...rows);
  });
}
