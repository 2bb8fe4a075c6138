// Small pieces that several sections show.

import { h, render, svg } from "./dom.js";
import { duration, whole } from "./format.js";

/** In the order of stacking. `would` is the label in shadow mode. */
export const VERDICTS = {
  allow: { label: "Allowed", would: "Would allow" },
  throttle: { label: "Throttled", would: "Would throttle" },
  challenge: { label: "Challenged", would: "Would challenge" },
  ban: { label: "Banned", would: "Would ban" },
  deny: { label: "Denied", would: "Would deny" },
  shed: { label: "Shed", would: "Would shed" },
  unavailable: { label: "Unavailable", would: "Would be unavailable" },
};

/** The verdicts that have a total on show even when it is 0. */
export const USUAL_VERDICTS = ["allow", "throttle", "challenge", "ban"];

const SIGNALS = {
  junk_agent: ["Junk agent", "The user agent is missing or junk"],
  scanner_agent: ["Scanner", "The user agent is a known scanner’s or attack tool’s"],
  contradiction: ["Contradiction", "The headers contradict the browser that they claim"],
  impostor: ["Impostor", "It claims to be a search crawler, from outside that crawler’s ranges"],
  walk: ["Walk", "It spreads over many unrelated endpoints"],
  miss: ["Misses", "It asks for many things that aren’t there, or are forbidden"],
  probe: ["Probes", "It asks for secrets, or for other software’s admin pages"],
  login_failure: ["Failed logins", "Its logins mostly fail"],
  unanswered: ["Unanswered", "It keeps going without answering its challenge"],
  listed: ["Listed", "Its address is on one of the policy’s lists"],
  reported: ["Reported", "The app reported it"],
};

/** The classes that colour a series, or anything else that has a `verdict` and `shadow`. */
export const colour = ({ verdict, shadow }) => `${verdict}${shadow ? " shadow" : ""}`;

export function verdictName({ verdict, shadow }) {
  return VERDICTS[verdict]?.[shadow ? "would" : "label"] ?? verdict;
}

export const verdictLabel = (of) => h("span", { class: `key ${colour(of)}` }, verdictName(of));

/** Whether it is neither a tier, everyone, nor a number of subjects. */
export const isOneClient = (subject) => !/^(tier:|everyone$|\d)/.test(subject);

/** Opens the subject's look-up, if it has one. */
export function subjectButton(subject) {
  if (!isOneClient(subject)) return h("span", { class: "mono" }, subject);
  return h("button", { class: "link mono", "data-subject": subject }, subject);
}

/** A sentence from the server, with the commands that it puts in backticks set as code. */
export function withCode(text) {
  return text.split(/`([^`]+)`/).map((part, at) => (at % 2 === 1 ? h("code", {}, part) : part));
}

const BUTTONS = {
  allow: "Allow", grant: "Grant", limit: "Set limit", reset: "Reset", unban: "Unban", unblock: "Unblock",
};
const COMMAND = /([Rr]un )?`weirlock (allow|grant|limit|reset|unban|unblock) (?:'([^']*)'|([^ `]+))[^`]*`/g;

/** Like `withCode`, but names the button that does what a command does. `shown` is whose those are. */
export function withButtons(text, shown) {
  return withCode(text.replace(COMMAND, (_, run = "", command, quoted, plain) => {
    const [subject] = (quoted ?? plain).split(" ");
    const verb = { "Run ": "Press ", "run ": "press " }[run] ?? "";
    return `${verb}“${BUTTONS[command]}”${subject === shown ? "" : ` on ${subject}`}`;
  }));
}

/** Gives `select` these options, and keeps its choice. */
export function setOptions(select, values) {
  render(select, values.map((value) => h("option", { value, "data-key": value }, value)));
}

/** An error as the system gave it, to go under a sentence that explains it. */
export const rawDetail = (text) => Boolean(text) && h("small", {}, `Detail: ${text}`);

export function reasonTags(reasons) {
  const tags = Object.entries(reasons).sort((a, b) => b[1] - a[1]).map(([signal, points]) => {
    const [label, title] = SIGNALS[signal] ?? [signal];
    return h("span", { class: "tag", title }, `${label} `, h("b", {}, points));
  });
  return tags.length > 0 && h("span", { class: "tags" }, tags);
}

/** A bar filled to `share`, from 0 to 1. The number that it stands for must be beside it. */
export function meter(share, classes) {
  return svg("svg", { class: `meter ${classes}`, "aria-hidden": "true" },
    svg("rect", { width: `${Math.min(100, 100 * share).toFixed(1)}%`, height: "100%" }));
}

/** A column is its heading and, if it has any, its classes. */
export function table(classes, columns, rows) {
  const heads = columns.map(([text, kind]) => h("th", { scope: "col", class: kind }, text));
  return h("table", { class: classes }, h("thead", {}, h("tr", {}, heads)), h("tbody", {}, rows));
}

export function timeLeft(seconds) {
  return h("td", { class: "number" }, seconds === null ? "No end" : duration(seconds));
}

/** Its buttons carry `data-offset`. They are never `disabled`, which would drop the focus. */
export function pager(offset, size, total) {
  const button = (text, to) => {
    const isOff = to < 0 || to >= total;
    return h("button", { "data-offset": to, "aria-disabled": isOff && "true" }, text);
  };
  const last = Math.min(offset + size, total);
  return total > size && h("div", { class: "pager", "data-key": "pager" },
    h("span", {}, `${whole(offset + 1)}–${whole(last)} of ${whole(total)}`),
    button("Previous", offset - size),
    button("Next", offset + size));
}

export const lastOffset = (size, total) => Math.max(0, Math.ceil(total / size) - 1) * size;
