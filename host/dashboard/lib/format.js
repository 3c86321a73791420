// Numbers, sizes and times, as people read them.

const whole = new Intl.NumberFormat("en");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const slight = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const calendar = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });

/** @param {number} number */
export const exact = (number) => whole.format(number);

/** @param {number} number */
export const brief = (number) => (number < 10_000 ? whole : compact).format(Math.round(number));

/** @param {number | undefined} perSecond */
export function rate(perSecond) {
  if (perSecond === undefined) return "–";
  return `${perSecond < 10 ? slight.format(perSecond) : brief(perSecond)}/s`;
}

/**
 * @param {number} count
 * @param {string} one
 * @param {string} [many]
 */
export const counted = (count, one, many = `${one}s`) =>
  `${exact(count)} ${count === 1 ? one : many}`;

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 4);
  return `${slight.format(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/**
 * A length of time in its two largest units, such as `3h 20m`.
 * @param {number} millis
 */
export function span(millis) {
  const seconds = Math.max(0, Math.round(millis / 1000));
  const units = [
    { count: Math.floor(seconds / 86_400), unit: "d" },
    { count: Math.floor(seconds / 3600) % 24, unit: "h" },
    { count: Math.floor(seconds / 60) % 60, unit: "m" },
    { count: seconds % 60, unit: "s" },
  ];
  const first = units.findIndex(({ count }) => count > 0);
  const shown = units.slice(first, first + 2).filter(({ count }) => count > 0);
  return shown.map(({ count, unit }) => count + unit).join(" ") || "0s";
}

/** @param {number} time */
export const date = (time) => (Number.isNaN(time) ? "" : calendar.format(time));

/**
 * Spells out the characters that would hide, or turn the text around them about.
 * @param {string} text
 */
export const visible = (text) =>
  text.replace(
    /(?![\n\t])[\p{Cc}\p{Bidi_Control}\u200b\ufeff]/gu,
    (it) => `\\u${it.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
