// The part of a look-up that shows the customer: plan, usage, overrides and history.

import { get } from "./api.js";
import { describeChange, undoButtonFor } from "./audit.js";
import { endButton } from "./bans.js";
import { h, svg } from "./dom.js";
import { dateAndTime, duration, whole } from "./format.js";
import { billedRules } from "./rules.js";
import { meter, subjectButton } from "./widgets.js";

const DAY_MS = 86_400_000;
const MAX_CHARTS = 4;
const MAX_CHANGES = 20;
const MAX_DAYS = 400;

export async function loadCustomer(subject, signal) {
  const [customer, { audit }] = await Promise.all([
    get("customer", { subject }, signal),
    get("audit", { subject, limit: MAX_CHANGES }, signal),
  ]);
  return { ...customer, audit };
}

const chartKey = ({ subject, rule }) => `${subject} ${rule}`;

/** The days of this period, for the first few limits that the ledger records. */
export async function loadCharts({ limits }, signal) {
  const billed = limits.filter(({ rule }) => billedRules().includes(rule));
  const wanted = [...new Map(billed.map((each) => [chartKey(each), each])).values()];
  const load = async ({ subject, rule }) => {
    const { rows } = await get("usage", { subject, rule, by: "day", limit: MAX_DAYS }, signal);
    return [chartKey({ subject, rule }), rows];
  };
  return new Map(await Promise.all(wanted.slice(0, MAX_CHARTS).map(load)));
}

export function plan({ tier, groups, last_address: address }) {
  const facts = [
    tier !== null && h("span", {}, "Plan ", h("b", {}, h("bdi", {}, tier))),
    groups.map((group) => h("span", {}, "In ", subjectButton(group))),
    address !== null && h("span", {}, "Last seen at ", subjectButton(address)),
  ].flat().filter(Boolean);
  return facts.length > 0 && h("p", { id: "plan", class: "facts", "data-key": "plan" }, facts);
}

export function details({ subject, limits, overrides, audit }, charts) {
  const list = (id, heading, rows) => rows.length > 0 && h("div", { "data-key": id },
    h("h3", {}, heading), h("ul", { id, class: "rows" }, rows));
  const last = new Map(limits.map((each) => [chartKey(each), each]));
  const daysOf = (each) => last.get(chartKey(each)) === each && charts?.get(chartKey(each));
  return [
    list("limits", "Limits", limits.map((each) => limitRow(each, subject, daysOf(each)))) ||
      [h("h3", {}, "Limits"), h("p", { class: "note" }, "None is in use.")],
    list("own-overrides", "Overrides", overrides.map(overrideRow)),
    list("history", "What was done", audit.map(changeRow)),
  ];
}

function limitRow(usage, owner, days) {
  const { subject, rule, tier, limit, used, remaining, credits, overage, shadow } = usage;
  const isOut = remaining + credits === 0 && limit !== "unlimited";
  const colour = `${isOut ? "throttle" : "allow"}${shadow ? " shadow" : ""}`;
  return h("li", {},
    h("div", {},
      h("b", {}, rule),
      tier && h("span", { class: "tag" }, tier),
      shadow && h("span", { class: "tag outline" }, "shadow"),
      subject !== owner && subjectButton(subject),
      h("p", { class: "note" },
        `${limit}: ${whole(used)} used, full again in ${duration(usage.reset_after)}`,
        credits > 0 && `. ${whole(credits)} credits left`,
        overage > 0 && `. ${whole(overage)} of overage`,
        shadow && ". It refuses nothing."),
      days?.length > 0 && dayChart(days)),
    limit !== "unlimited" && h("div", { class: "figure" },
      h("b", {}, `${whole(remaining)} left`), meter(used / (used + remaining || 1), colour)));
}

/** A bar for each day of the period, in UTC. */
function dayChart(days) {
  const dayOf = (text) => Math.floor(Date.parse(text) / DAY_MS);
  const first = dayOf(days[0].period_start);
  const count = Math.ceil(Date.parse(days[0].period_end) / DAY_MS) - first;
  const most = Math.max(1, ...days.map(({ used }) => used));
  const bar = ({ part, used }) => {
    const height = Math.max(3, (100 * used) / most);
    const box = { x: dayOf(part) - first + 0.1, y: 100 - height, width: 0.8, height };
    return svg("rect", box, svg("title", {}, `${part}: ${whole(used)}`));
  };
  const period = `${dateAndTime(days[0].period_start)} to ${dateAndTime(days[0].period_end)}`;
  const attributes = { class: "days allow", viewBox: `0 0 ${count} 100`, preserveAspectRatio: "none" };
  return [
    svg("svg", { ...attributes, role: "img", "aria-label": `Use by day, ${period}` }, days.map(bar)),
    h("small", {}, `By day, ${period}. The busiest had ${whole(most)}.`),
  ];
}

function overrideRow({ subject, rule, limit, seconds_left: left }) {
  return h("li", { "data-key": `${subject} ${rule}` },
    h("div", {},
      h("b", {}, rule), ": ", h("bdi", {}, limit),
      h("p", { class: "note" }, `For ${subject}, `, left === null ? "without end" : `${duration(left)} left`)),
    endButton({ subject, rule }));
}

function changeRow(change) {
  return h("li", { "data-key": change.id },
    h("div", {}, describeChange(change),
      h("p", { class: "note" }, h("bdi", {}, change.who), `, ${dateAndTime(change.when)}`)),
    undoButtonFor(change));
}
