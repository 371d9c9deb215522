// In a notebook the page has no address of its own, and a link within it would load the notebook's.
document.addEventListener("click", (event) => {
  const place = event.target instanceof Element && event.target.closest("a[href^='#']")?.getAttribute("href");
  if (!place || location.protocol !== "about:") return;
  event.preventDefault();
  document.querySelector(place)?.scrollIntoView();
});
