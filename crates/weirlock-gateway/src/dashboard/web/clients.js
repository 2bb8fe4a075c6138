// The clients refused most, and the riskiest.

import { get } from "./api.js";
import { byId, empty, h, onClick, render } from "./dom.js";
import { Feed } from "./feed.js";
import { brief } from "./format.js";
import { colour, meter, reasonTags, subjectButton, verdictLabel } from "./widgets.js";

const SHORT_LIST = 5;
const expanded = { refused: false, risky: false };

export const clients = new Feed({
  bodies: [byId("refused-body"), byId("risky-body")],
  load: (signal) => get("clients", null, signal),
  show,
});

function show({ refused, risky }) {
  const most = Math.max(1, ...refused.map((client) => client.refused));
  showList("refused", refused.map((client) => refusedRow(client, most)),
    empty("Nobody has been refused", "Throttled, challenged and banned clients appear here."));
  showList("risky", risky.map(riskyRow),
    empty("No risky clients", "If the policy scores bots, the highest scores appear here."));
}

function showList(name, rows, none) {
  const isExpanded = expanded[name];
  render(byId(`${name}-body`),
    rows.length === 0
      ? none
      : h("ol", { class: "rows" }, isExpanded ? rows : rows.slice(0, SHORT_LIST)),
    rows.length > SHORT_LIST &&
      h("button", { class: "link more", "data-list": name, "aria-expanded": String(isExpanded) },
        isExpanded ? "Show fewer" : `Show all ${rows.length}`));
}

function refusedRow(client, most) {
  const rule = client.rule !== null && [" by ", h("bdi", {}, client.rule)];
  const facts = [h("span", {}, verdictLabel(client), rule), reasonTags(client.reasons)];
  return row(client, facts, brief(client.refused), meter(client.refused / most, colour(client)));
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
