// Keeps one part of the page fresh. Each feed has its own timer, so a slow one delays no other.

import { ApiError } from "./api.js";
import { empty, h, render } from "./dom.js";
import { sentence } from "./format.js";

const INTERVAL_MS = 2_000;
// A slow answer means a busy store, so a feed rests this many times as long as its answer took.
const REST_FACTOR = 4;
const LONGEST_REST_MS = 15_000;

/** Fires "settled" after each answer or failure of any feed, with that feed as its `detail`. */
export const feeds = new EventTarget();

/** The store's own error is too raw to repeat in every section. The banner has it. */
const explain = ({ status, message }) =>
  status === 503 ? "It can’t be read from the store just now." : sentence(message);

export class Feed {
  data = null;
  error = null;
  #options;
  #isRunning = false;
  #request = null;
  #timer;

  /** `load(signal)` fetches the data, and `show(data)` draws it into `bodies`. */
  constructor(options) {
    this.#options = options;
    document.addEventListener("visibilitychange", () => this.refresh());
  }

  start() {
    this.#isRunning = true;
    this.reload();
  }

  /** Also takes the data off the page. */
  stop() {
    this.#isRunning = false;
    this.reload();
  }

  /** For when the data on show answers another question than the one now asked. */
  reload() {
    this.data = this.error = null;
    this.#draw();
    this.refresh();
  }

  /** Asks now. An answer still on its way is dropped, so an older one never replaces a newer. */
  async refresh() {
    clearTimeout(this.#timer);
    this.#request?.abort();
    if (!this.#isRunning || document.hidden) return;

    const { signal } = (this.#request = new AbortController());
    const began = performance.now();
    const outcome = await this.#options.load(signal).then(
      (data) => ({ data, error: null }),
      (error) => ({ error }),
    );
    if (signal.aborted) return;

    const rest = Math.min(REST_FACTOR * (performance.now() - began), LONGEST_REST_MS);
    const wait = outcome.error ? INTERVAL_MS : Math.max(this.#options.intervalMs ?? INTERVAL_MS, rest);
    // Bad input stays bad, however often it is sent.
    if (outcome.error?.status !== 400) this.#timer = setTimeout(() => this.refresh(), wait);
    Object.assign(this, outcome);
    this.#draw();
    feeds.dispatchEvent(new CustomEvent("settled", { detail: this }));
    if (this.error && !(this.error instanceof ApiError)) throw this.error;
  }

  /** Shows data that came by another way, and is newer than any answer on its way. */
  accept(data) {
    Object.assign(this, { data, error: null });
    this.#draw();
    this.refresh();
  }

  #draw() {
    const { bodies, show } = this.#options;
    for (const body of bodies) {
      body.classList.toggle("stale", Boolean(this.data && this.error));
      body.setAttribute("aria-busy", !this.data && !this.error);
      if (this.data) continue;
      if (this.error) render(body, empty("Can’t show this", explain(this.error)));
      else render(body, h("p", { class: "empty loading" }, "Loading…"));
    }
    if (this.data) show(this.data);
  }
}
