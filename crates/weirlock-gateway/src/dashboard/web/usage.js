// The biggest users of each rule that the ledger records.

import { failure, report } from "./actions.js";
import { download, get } from "./api.js";
import { byId, empty, h, render } from "./dom.js";
import { Feed, feeds } from "./feed.js";
import { plural, whole } from "./format.js";
import { billedRules, rules } from "./rules.js";
import { setOptions, subjectButton, table } from "./widgets.js";

const SHOWN = 10;
const PARTS = { used: "Used", included: "Included", credits: "Credits", overage: "Overage" };
const form = byId("usage-form");
const question = () => Object.fromEntries(new FormData(form));

export const usage = new Feed({
  bodies: [byId("usage-body")],
  // A report reads every customer's row.
  intervalMs: 30_000,
  load: async (signal) => (form.rule.value ? get("usage", { ...question(), limit: SHOWN }, signal) : {}),
  show({ rows = [], total, may_be_behind: mayBeBehind }) {
    const columns = [["Customer"], ...Object.values(PARTS).map((name) => [name, "number"])];
    render(byId("usage-body"), rows.length === 0
      ? empty("Nothing is recorded", "No customer has used this rule in that period.")
      : [
        table("usage", columns, rows.map(row)),
        h("p", { class: "pager" }, plural(total, "customer"),
          mayBeBehind && ". A host has usage that it can’t write to the ledger yet."),
      ]);
  },
});

function row(each) {
  const cell = ([name, label]) => h("td", { class: "number", "data-label": label }, whole(each[name]));
  return h("tr", { "data-key": `${each.subject} ${each.period_end}` },
    h("th", { scope: "row" }, subjectButton(each.subject)), Object.entries(PARTS).map(cell));
}

feeds.addEventListener("settled", ({ detail }) => {
  if (detail !== rules) return;
  const before = form.rule.value;
  setOptions(form.rule, billedRules());
  byId("usage").hidden = !form.rule.value;
  if (form.rule.value !== before) usage.reload();
});
form.addEventListener("change", () => usage.reload());
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const { rule, period } = question();
  render(byId("usage-outcome"));
  await download("usage", { rule, period, format: "csv" }, `${rule}-${period}.csv`)
    .catch((error) => report(byId("usage-outcome"), { ...failure(error), message: error.message }));
});
