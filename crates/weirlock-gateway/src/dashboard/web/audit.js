// The audit trail: who has changed what.

import { undoButton } from "./actions.js";
import { empty, h } from "./dom.js";
import { dateAndTime } from "./format.js";
import { pagedFeed } from "./paged.js";
import { isOneClient, subjectButton } from "./widgets.js";

export const audit = pagedFeed({
  name: "audit",
  noun: "change",
  columns: [["When"], ["Who"], ["Subject"], ["What", "what"], ["Change", "number"]],
  none: (search) => search
    ? empty("No change matches", "Search by name, subject or action.")
    : empty("Nothing has been changed", "Changes from the dashboard, the command and the app appear here."),
  row: (change) =>
    h("tr", { "data-key": change.id },
      h("td", { class: "reason" }, dateAndTime(change.when)),
      h("td", {}, h("bdi", {}, change.who)),
      h("th", { scope: "row" }, subjectButton(change.subject)),
      h("td", {}, describeChange(change)),
      h("td", { class: "number" }, undoButtonFor(change))),
});

export function describeChange({ action, rule, detail, replaced }) {
  return [
    h("b", {}, action), " ", h("bdi", {}, detail), rule !== null && [" under ", h("bdi", {}, rule)],
    replaced !== null && h("p", { class: "note" }, "Was: ", h("bdi", {}, replaced)),
  ];
}

export function undoButtonFor({ id, action, subject, can_undo: canUndo }) {
  const isForSupport = ["limit", "unblock"].includes(action) && isOneClient(subject);
  return canUndo && undoButton(id, isForSupport ? "for-support" : "for-admin");
}
