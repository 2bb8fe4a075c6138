// What operators and strikes have put in force: bans and overrides.

import { actionButton } from "./actions.js";
import { empty, h } from "./dom.js";
import { pagedFeed } from "./paged.js";
import { isOneClient, subjectButton, timeLeft } from "./widgets.js";

export const bans = pagedFeed({
  name: "bans",
  noun: "ban",
  columns: [["Subject"], ["Kind", "kind"], ["Reason"], ["Time left", "number"]],
  none: (search) => search
    ? empty("No ban matches", "Search by subject, address or reason.")
    : empty("Nobody is banned", "To ban a subject, look it up at the top of the page."),
  row: ({ subject, kind, reason, seconds_left: left }) =>
    h("tr", { "data-key": `${kind} ${subject}` },
      h("th", { scope: "row" }, subjectButton(subject)),
      h("td", { class: "kind" }, h("span", { class: "tag" }, kind)),
      h("td", { class: "reason" }, reason),
      timeLeft(left)),
});

export const overrides = pagedFeed({
  name: "overrides",
  noun: "override",
  columns: [["Subject"], ["Rule"], ["Limit"], ["Time left", "number"], ["Change", "number"]],
  none: (search) => search
    ? empty("No override matches", "Search by subject or by rule.")
    : empty("There are no overrides", "To give a customer a limit, look them up."),
  row: ({ subject, rule, limit, seconds_left: left }) =>
    h("tr", { "data-key": `${subject} ${rule}` },
      h("th", { scope: "row" }, subjectButton(subject)),
      h("td", { class: "reason" }, rule),
      h("td", { class: "reason" }, limit),
      timeLeft(left),
      h("td", { class: "number" }, endButton({ subject, rule }))),
});

export function endButton({ subject, rule }) {
  const label = `End the override of ${subject} under ${rule}`;
  const role = isOneClient(subject) ? "for-support" : "for-admin";
  return actionButton("End", label, "limit", { subject, rule, limit: null }, role);
}
