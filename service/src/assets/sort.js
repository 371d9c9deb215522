// Sorts a table by the column whose header is pressed: numbers largest first, text from A.
for (const table of document.querySelectorAll("table")) {
  const headers = [...table.querySelectorAll("th")];
  headers.forEach((header, column) => {
    header.querySelector("button")?.addEventListener("click", () => {
      const isNumber = header.classList.contains("number");
      const ascending = header.ariaSort ? header.ariaSort === "descending" : !isNumber;
      /** @param {HTMLElement} a @param {HTMLElement} b */
      const compare = (a, b) =>
        isNumber
          ? Number(a.dataset.value) - Number(b.dataset.value)
          : a.textContent.localeCompare(b.textContent, "en", { numeric: true });
      const rows = [...table.tBodies[0].rows];
      rows.sort((a, b) => (ascending ? 1 : -1) * compare(a.cells[column], b.cells[column]));
      for (const other of headers) other.ariaSort = null;
      header.ariaSort = ascending ? "ascending" : "descending";
      table.tBodies[0].append(...rows);
    });
  });
}
