// The store, and the hosts that report to it.

import { get } from "./api.js";
import { byId, empty, h, render } from "./dom.js";
import { Feed } from "./feed.js";
import { duration, plural, sum } from "./format.js";
import { rawDetail } from "./widgets.js";

export const health = new Feed({
  bodies: [byId("health-body")],
  load: (signal) => get("health", null, signal),
  show,
});

export const findNotice = (kind) => health.data?.notices.find((notice) => notice.kind === kind);

/** Hosts that need attention come first. */
const urgency = (host) => (host.workers === 0 ? 2 : Number(host.degraded_ago !== null));

const state = (tone, text) => h("span", { class: `state ${tone}` }, text);

function storeState(healthy) {
  if (findNotice("no_app")) return state("bad", "No app");
  if (findNotice("off")) return state("bad", "Switched off");
  if (findNotice("loss")) return state("bad", "Data lost");
  if (findNotice("shadow")) return state("warning", "Shadow mode");
  return healthy ? state("good", "Healthy") : state("bad", "Failing");
}

function show({ store, name, healthy, error, hosts }) {
  const sorted = hosts.toSorted(
    (a, b) => urgency(b) - urgency(a) || a.name.localeCompare(b.name, "en", { numeric: true }));
  const workers = plural(sum(hosts.map((host) => host.workers)), "worker");
  const reporting = plural(hosts.filter((host) => host.workers > 0).length, "host");
  const none = healthy
    ? empty("No host is reporting", "A host appears once its app is serving requests.")
    : empty("Hosts are unknown", "They report through the store.");
  render(byId("health-body"),
    h("div", { class: "store" },
      h("p", {}, h("b", {}, name), storeState(healthy)),
      h("p", { class: "note mono" }, store),
      rawDetail(error)),
    hosts.length === 0 ? none : [
      h("h3", { id: "fleet" }, `${workers} on ${reporting}`),
      h("ul", { class: "rows hosts", "aria-labelledby": "fleet" }, sorted.map(row)),
    ]);
}

function row({ name, workers, idle, seen_ago: seen, degraded_ago: degraded }) {
  const notes = [
    workers === idle ? `Last seen ${duration(seen)} ago` : plural(workers, "worker"),
    degraded !== null && `lost the store ${duration(degraded)} ago`,
  ];
  const [tone, text] =
    workers === 0 ? ["bad", "Stopped"]
    : degraded !== null ? ["warning", "Was degraded"]
    : ["good", workers === idle ? "Idle" : "Reporting"];
  return h("li", { "data-key": name },
    h("div", {}, h("b", {}, name), h("p", { class: "note" }, notes.filter(Boolean).join(", "))),
    state(tone, text));
}
