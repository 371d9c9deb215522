// Asking the server, and waiting for it while it is away.
import { byId } from "../dom.js";

const RETRY_MS = 1000;

/** The server has answered, with no. */
export class Refusal extends Error {
  /** @param {number} status @param {string} cause */
  constructor(status, cause) {
    super(cause);
    this.status = status;
  }
}

/** @param {number} ms */
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Set once the token is no longer accepted, so that nothing holds up the sign-in page. */
export let isSignedOut = false;

/** @param {number} status @param {any} body */
export function answerOf(status, body) {
  if (status === 401 && !isSignedOut) {
    isSignedOut = true;
    location.reload();
  }
  if (status === 401) throw new Refusal(status, "sign in again");
  const advice = status === 413 ? "raise its limit on uploads, or use `unstall analyze`" : "check its settings";
  if (status >= 400)
    throw new Refusal(status, body?.error ?? `a proxy answered ${status} in the server's place; ${advice}`);
  return body;
}

/** Asks until the server answers. Every request of this page can be repeated safely. @param {string} path */
export async function api(path, method = "GET") {
  for (;;) {
    const answer = await fetch(`/api/${path}`, { method }).catch(() => null);
    const body = answer?.status === 204 ? null : await answer?.json().catch(() => undefined);
    // A proxy answers in a server's absence, and not in JSON.
    const isAway = !answer || (body === undefined && (answer.ok || answer.status >= 500));
    byId("away", HTMLElement).hidden = !isAway;
    if (!isAway && answer.status !== 503) return answerOf(answer.status, body);
    await pause(RETRY_MS);
  }
}

/** Null if there is no such trace. @param {Promise<any>} answer */
export const unlessGone = (answer) =>
  answer.catch((error) => (error instanceof Refusal && error.status === 404 ? null : Promise.reject(error)));

/** Runs an action, and shows its refusal in view. @param {() => Promise<unknown>} action */
export async function attempt(action) {
  const problem = byId("problem", HTMLElement);
  problem.hidden = true;
  try {
    await action();
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    Object.assign(problem, { hidden: false, textContent: error.message });
  }
}
