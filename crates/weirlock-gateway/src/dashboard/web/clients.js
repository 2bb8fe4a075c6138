// The clients refused most, those that shadow mode would refuse, and the riskiest.

import { get } from "./api.js";
import { byId, empty, h, onClick, render } from "./dom.js";
import { Feed } from "./feed.js";
import { brief, duration, plural } from "./format.js";
import { colour, meter, reasonTags, subjectButton, verdictLabel } from "./widgets.js";

const SHORT_LIST = 5;
const expanded = { refused: false, shadow: false, risky: false };
// The rule whose clients are on show, or null for all.
let chosen = null;

export const clients = new Feed({
  bodies: [byId("refused-body"), byId("shadow-body"), byId("risky-body")],
  load: (signal) => get("clients", chosen === null ? null : { rule: chosen }, signal),
  show,
});

export function filterClients(rule) {
  chosen = rule;
  const name = () => h("bdi", {}, rule);
  render(byId("refused-heading"), "Refused most", rule !== null && [" by ", name()]);
  render(byId("shadow-heading"), rule === null ? "Shadow mode" : name(), " would refuse");
  clients.reload();
}

/** How many clients a shadow rule would have refused, as `{clients, exact}`, if any. */
export const shadowCount = (rule) => clients.data?.shadow_rules.find((each) => each.rule === rule);

function show({ refused, risky, shadow_rules: shadowRules }) {
  const [real, shadow] = [false, true].map((is) => refused.filter((each) => each.shadow === is));
  const counts = shadowRules.filter(({ rule }) => chosen === null || rule === chosen);
  const hasShadow = shadow.length > 0 || counts.length > 0;
  byId("shadow").hidden = !hasShadow;
  // A shadow rule refuses nobody, and risk belongs to no rule.
  byId("refused").hidden = chosen !== null && hasShadow && real.length === 0;
  byId("risky").hidden = chosen !== null;

  render(byId("refused-body"), list("refused", refusedRows(real), chosen === null
    ? empty("Nobody has been refused", "Throttled, challenged and banned clients appear here.")
    : empty("This rule has refused nobody", "Choose “Show all requests” to see other clients.")));
  render(byId("shadow-body"),
    h("ul", { id: "shadow-rules", class: "rows" }, counts.map(shadowRuleRow)),
    h("div", {}, list("shadow", refusedRows(shadow))));
  render(byId("risky-body"), list("risky", risky.map(riskyRow),
    empty("No risky clients", "If the policy scores bots, the highest scores appear here.")));
}

function list(name, rows, none) {
  if (rows.length === 0) return none;
  const isExpanded = expanded[name];
  return [
    h("ol", { class: "rows" }, isExpanded ? rows : rows.slice(0, SHORT_LIST)),
    rows.length > SHORT_LIST &&
      h("button", { class: "link more", "data-list": name, "aria-expanded": String(isExpanded) },
        isExpanded ? "Show fewer" : `Show all ${rows.length}`),
  ];
}

function shadowRuleRow({ rule, clients: count, exact }) {
  const pressed = String(rule === chosen);
  return h("li", { "data-key": JSON.stringify(rule) },
    h("div", {}, rule === null
      ? "Scores, lists and overload"
      : h("button", { class: "link", "data-rule": rule, "aria-pressed": pressed }, rule)),
    h("b", { class: "figure" }, !exact && "about ", plural(count, "client")));
}

function refusedRows(refused) {
  const most = Math.max(1, ...refused.map((client) => client.refused));
  return refused.map((client) => {
    const { verdict, shadow, banned } = client;
    // The verdict is that of the latest refusal. A ban may have begun or ended since.
    const isBan = verdict === "ban" && !shadow;
    const label = isBan && !banned ? h("span", { class: "key ended" }, "Was banned") : null;
    const rule = client.rule !== null && [" by ", h("bdi", {}, client.rule)];
    const facts = [
      h("span", {}, label ?? verdictLabel(client), rule),
      banned && !isBan && h("span", { class: "key ban" }, "Banned now"),
      client.seconds_ago > 10 && h("span", { class: "note" }, `${duration(client.seconds_ago)} ago`),
      reasonTags(client.reasons),
    ];
    const bar = meter(client.refused / most, label ? "ended" : colour(client));
    return row(client, facts, brief(client.refused), bar);
  });
}

function riskyRow(client) {
  return row(client, reasonTags(client.reasons), client.risk, meter(client.risk / 100, "risk"));
}

function row({ subject, agent }, facts, figure, bar) {
  return h("li", { "data-key": subject },
    h("div", {},
      subjectButton(subject),
      h("p", { class: "facts" }, facts),
      h("p", { class: "note agent", title: agent }, agent || h("i", {}, "No user agent"))),
    h("div", { class: "figure" }, h("b", {}, figure), bar));
}

onClick(document, "list", (name) => {
  expanded[name] = !expanded[name];
  show(clients.data);
});
