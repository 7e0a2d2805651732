// Has the browser keep all that plays a note: the page, the decoder and the priors.

import { keepDecoder } from "./client/tonewire.js";
import { readLink, SERVER } from "./links.js";
import { shownActivity } from "./state.js";

/** @import { PageEvent, State } from "./state.js" */

const UNASKED_BYTES = 16e6; // a visitor who has pressed nothing is made to download no more
const IDLE_MS = 1000;

/** Works only while nothing else does, since a call may need all of a thin line. */
export class Keeper {
  #dispatch;
  #readToken;
  /** @type {AbortController | null} */
  #working = null;

  /**
   * @param {(event: PageEvent) => void} dispatch
   * @param {() => string} readToken
   */
  constructor(dispatch, readToken) {
    this.#dispatch = dispatch;
    this.#readToken = readToken;
  }

  /** @param {State} state */
  apply(state) {
    const hasEnded = state.outcome?.kind === "stopped" || state.outcome?.kind === "finished";
    const isExpected = readLink().invitation && !hasEnded; // in a call or a room
    if (shownActivity(state) || isExpected) {
      this.#working?.abort();
      this.#working = null;
    } else if (!this.#working && state.offline.step !== "kept") {
      const savesData = /** @type {any} */ (navigator).connection?.saveData;
      this.keep(savesData ? 0 : UNASKED_BYTES, IDLE_MS);
    }
  }

  /** @param {number} maxBytes With more to fetch, it only offers that. */
  async keep(maxBytes, delayMs = 0) {
    this.#working?.abort();
    this.#working = new AbortController();
    const { signal } = this.#working;
    if (!navigator.serviceWorker || !globalThis.WebAssembly) return;
    await new Promise((resolve) => setTimeout(resolve, delayMs));
    try {
      signal.throwIfAborted();
      await navigator.serviceWorker.register(new URL("service-worker.js", SERVER));
      const bytes = await keepDecoder(SERVER, {
        token: this.#readToken(),
        maxBytes,
        signal,
        onProgress: (loaded, bytes) => this.#report({ step: "loading", bytes, loaded }),
      });
      await navigator.serviceWorker.ready;
      this.#report({ step: bytes ? "offered" : "kept", bytes });
    } catch (error) {
      this.#report({ step: "unknown", bytes: 0 });
      if (maxBytes < Infinity || signal.aborted) return; // it is tried again after the next activity
      this.#dispatch({ type: "refuse", failure: /** @type {Error} */ (error) });
    }
  }

  /** @param {State["offline"]} offline */
  #report(offline) {
    this.#dispatch({ type: "server", news: { offline } });
  }
}

/** Whether the server has been upgraded, and this page's own modules are no longer to be had. */
export async function isOutdated() {
  const response = await fetch(import.meta.url, { cache: "no-store" }).catch(() => null);
  return response?.status === 404;
}
