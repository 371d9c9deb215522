// Trades the token for a cookie, then loads the page that was asked for.
document.querySelector("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  const headers = { Authorization: `Bearer ${document.getElementById("token").value}` };
  const answer = await fetch("/api/session", { method: "POST", headers }).catch(() => null);
  if (answer?.ok) location.reload();
  else document.getElementById("problem").hidden = false;
});
