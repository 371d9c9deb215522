// Trades the token for a cookie, then loads the page that was asked for.
import { byId } from "./dom.js";

/** Why the token did not sign in, or nothing if it did. @param {string} token */
async function signIn(token) {
  const wrong = "That is not the token.";
  // No other text can travel in a header.
  if (!/^[ -~]+$/.test(token)) return wrong;
  const headers = { Authorization: `Bearer ${token}` };
  const answer = await fetch("/api/session", { method: "POST", headers }).catch(() => null);
  if (!answer) return "The server does not answer. Check that it is running, and try again.";
  if (answer.status === 401) return wrong;
  const body = await answer.json().catch(() => null);
  return answer.ok ? "" : `The server refused: ${body?.error ?? answer.status}.`;
}

byId("sign-in", HTMLFormElement).onsubmit = async (event) => {
  event.preventDefault();
  const problem = await signIn(byId("token", HTMLInputElement).value.trim());
  byId("refusal", HTMLElement).textContent = problem;
  if (!problem) location.reload();
};
