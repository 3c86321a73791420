const SHORTEST_REST = 2000;
const LONGEST_REST = 30_000;
/** A question that is slow to answer is asked less often, so that it takes little of the host's time. */
const REST_FOR_WORK = 20;

/**
 * Asks one question again and again, while the tab can be seen.
 * @template T
 */
export class Poll {
  /** @type {T | undefined} The latest answer, which outlasts a failure. */
  value;
  /** @type {Error | undefined} Why the latest try failed. */
  error;
  #ask;
  #changed;
  #lastWork = 0;
  #round = new AbortController();

  /**
   * @param {(signal: AbortSignal, previous?: T) => Promise<T>} ask May answer with `previous`, if that still holds
   * @param {() => void} changed
   */
  constructor(ask, changed) {
    this.#ask = ask;
    this.#changed = changed;
  }

  /** Asks at once, in place of any question under way, and goes on from there. */
  async refresh({ anew = false } = {}) {
    this.stop();
    const { signal } = this.#round;
    const began = performance.now();
    const outcome = await this.#ask(signal, anew ? undefined : this.value).then(
      (value) => ({ value, error: undefined }),
      (error) => ({ error }),
    );
    if (signal.aborted) return;
    Object.assign(this, outcome);
    const work = outcome.error ? 0 : performance.now() - began;
    // One slow answer may be chance.
    const usual = Math.min(work, this.#lastWork);
    this.#lastWork = work;
    const rest = Math.min(Math.max(SHORTEST_REST, usual * REST_FOR_WORK), LONGEST_REST);
    const again = () => signal.aborted || document.hidden || this.refresh();
    setTimeout(again, rest);
    document.addEventListener("visibilitychange", again, { signal });
    this.#changed();
  }

  stop() {
    this.#round.abort();
    this.#round = new AbortController();
  }

  /** Stops, and forgets what it has learnt. */
  reset() {
    this.stop();
    this.value = this.error = undefined;
  }
}
