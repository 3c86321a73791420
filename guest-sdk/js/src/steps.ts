// Work that waits for promises, and makes none unless the plugin gives one. QuickJS has no event
// loop, and in StarlingMonkey a promise costs more than a simple stage's work.

/** Like an async function, with `yield` for `await`. */
export type Steps<T> = Generator<PromiseLike<unknown>, T, unknown>;

export function run<T>(steps: Steps<T>, step = steps.next()): T | Promise<T> {
  if (step.done) return step.value;
  return Promise.resolve(step.value).then(
    (value) => run(steps, steps.next(value)),
    (error) => run(steps, steps.throw(error)),
  );
}

export function isPromise(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as PromiseLike<unknown> | undefined)?.then === "function";
}

export function* settled<T>(value: T): Steps<Awaited<T>> {
  return (isPromise(value) ? yield value : value) as Awaited<T>;
}

/** Hands over each item until `take` returns true, and says whether it did. */
export function* drain<T>(
  items: Iterator<T> | AsyncIterator<T>,
  take: (item: T) => unknown,
): Steps<boolean> {
  for (;;) {
    const next = items.next();
    const { done, value } = (isPromise(next) ? yield next : next) as IteratorResult<T>;
    if (done) return false;
    try {
      if (take(isPromise(value) ? ((yield value) as T) : value) === true) return true;
    } catch (error) {
      yield* settled(items.return?.());
      throw error;
    }
  }
}
