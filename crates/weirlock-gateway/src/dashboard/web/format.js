// Numbers, times and sentences. The page is in English, so they are too.

const WHOLE = new Intl.NumberFormat("en");
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const CLOCK = new Intl.DateTimeFormat("en", { timeStyle: "short", hourCycle: "h23" });
const EXACT_CLOCK = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });
const DATE_AND_TIME = new Intl.DateTimeFormat("en", {
  month: "short", day: "numeric", hour: "numeric", minute: "numeric", hourCycle: "h23",
});
const UNITS = [["d", 86_400], ["h", 3_600], ["min", 60], ["s", 1]];

export const whole = (number) => WHOLE.format(number);

export const compact = (number) => COMPACT.format(number);

/** Exact for as long as that fits in a narrow column. */
export const brief = (number) => (number < 1e7 ? whole(number) : compact(number));

export const plural = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;

export const clock = (epochSeconds) => CLOCK.format(epochSeconds * 1000);

export const exactClock = (epochSeconds) => EXACT_CLOCK.format(epochSeconds * 1000);

export const dateAndTime = (text) => DATE_AND_TIME.format(new Date(text));

export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

/** Never rounds some to none, or most to all. */
export function percent(part, total) {
  if (part === 0) return "0%";
  if (part === total) return "100%";
  const share = (100 * part) / total;
  if (share < 0.1) return "<0.1%";
  return share > 99.9 ? ">99.9%" : `${share.toFixed(1)}%`;
}

/** The two largest units, as in "2 h 5 min". */
export function duration(seconds) {
  const total = Math.ceil(seconds);
  const first = UNITS.findIndex(([, size]) => total >= size);
  if (first < 0) return "0 s";
  const [[name, size], [nextName, nextSize] = ["", 1]] = UNITS.slice(first);
  const rest = Math.floor((total % size) / nextSize);
  return `${whole(Math.floor(total / size))} ${name}${rest ? ` ${rest} ${nextName}` : ""}`;
}

/** The server's errors start in lower case, and have no full stop. */
export function sentence(text) {
  return text.replace(/^[a-z]+(?= )/, (word) => word[0].toUpperCase() + word.slice(1))
    .replace(/(?<![.?!…])$/, ".");
}
