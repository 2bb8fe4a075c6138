// The subjects that an operator has exempted from limits and bans, and a button to end each.

import { actionButton } from "./actions.js";
import { empty, h } from "./dom.js";
import { pagedFeed } from "./paged.js";
import { subjectButton, timeLeft } from "./widgets.js";

export const allowances = pagedFeed({
  name: "allowances",
  noun: "allowance",
  columns: [["Subject"], ["Time left", "number"], ["Change", "number"]],
  none: (search) => search
    ? empty("No allowance matches", "Search by subject or by address.")
    : empty("There are no allowances", "To exempt a subject for a while, look it up."),
  row: ({ subject, seconds_left: left }) =>
    h("tr", { "data-key": subject },
      h("th", { scope: "row" }, subjectButton(subject)),
      timeLeft(left),
      h("td", { class: "number" },
        actionButton("End", `End the allowance of ${subject}`, "disallow", { subject }))),
});
