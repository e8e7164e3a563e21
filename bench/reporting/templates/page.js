const audioUrls = JSON.parse(document.getElementById("audio-urls").textContent);
const player = new Audio();

function sortByColumn(header) {
  const body = header.closest("table").tBodies[0];
  const isNumeric = header.classList.contains("number");
  const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const compareRows = (first, second) => {
    const [a, b] = [first, second].map((row) => row.cells[header.cellIndex]);
    if (!isNumeric) return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
    // Cells without a sort value are placed last in both sort directions.
    return (
      !a.dataset.sortValue - !b.dataset.sortValue ||
      sign * (a.dataset.sortValue - b.dataset.sortValue) ||
      0
    );
  };
  for (const sibling of header.parentElement.cells) sibling.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  body.append(...[...body.rows].sort(compareRows));
}

function expandSection(hash) {
  const details = document.getElementById(hash.slice(1));
  if (details) details.open = true;
}

document.addEventListener("click", ({ target }) => {
  if (target.closest("th")) sortByColumn(target.closest("th"));
  if (target.hash) expandSection(target.hash);
  if (target.dataset.audioKey) {
    player.src = audioUrls[target.dataset.audioKey];
    player.play().catch(() => {});
  }
});

document.addEventListener("input", ({ target }) => {
  const searchTerms = target.value.toLowerCase().split(/\s+/);
  for (const row of target.nextElementSibling.querySelectorAll("tbody tr")) {
    const cellTexts = [...row.cells]
      .filter((cell) => !cell.dataset.sortValue)
      .map((cell) => cell.textContent);
    row.hidden = !searchTerms.every((term) => cellTexts.join(" ").toLowerCase().includes(term));
  }
});

expandSection(location.hash);
