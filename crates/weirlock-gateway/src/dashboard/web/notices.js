// Says whether the page is live, and what is happening now: an outage, a surge, a swarm.

import { byId, h, render } from "./dom.js";
import { clock, sentence } from "./format.js";
import { findNotice, health } from "./health.js";
import { rawDetail, withCode } from "./widgets.js";

/** The tone and the heading of each kind. An outage is shown as a lost connection is. */
const NOTICES = {
  no_app: ["bad", "No app"],
  loss: ["bad", "Data lost"],
  off: ["bad", "Switched off"],
  shadow: ["warning", "Shadow mode"],
  refusing: ["warning", "Many refusals"],
  switch: ["plain", "Rule switched"],
  tokens: ["warning", "Broken token file"],
  policy: ["warning", "Broken policy"],
  degraded: ["warning", "Degraded"],
  surge: ["warning", "Login surge"],
  shedding: ["warning", "Overload"],
  swarm: ["warning", "Swarm"],
};

// When everything on show was last fresh, in epoch seconds.
let freshAt = null;

/** A `cause` means that the figures on show can't be trusted. */
function connection(feeds) {
  const errors = feeds.map((feed) => feed.error).filter(Boolean);
  const lost = errors.find(({ status }) => status === 0);
  if (lost) return { tone: "bad", label: "Disconnected", cause: sentence(lost.message) };

  const outage = findNotice("outage");
  const storeError = errors.find(({ status }) => status === 503);
  if (outage || (storeError && !findNotice("no_app"))) {
    const cause = outage?.message ?? "Some figures can’t be read from the store.";
    const detail = health.data?.error ?? storeError?.message;
    return { tone: "bad", label: "Store unreachable", cause, detail };
  }
  if (findNotice("no_app")) return { tone: "bad", label: "No app" };
  if (errors[0]) {
    return { tone: "warning", label: "Not updating", cause: sentence(errors[0].message) };
  }
  if (feeds.some((feed) => !feed.data)) return { tone: "plain", label: "Loading" };
  const alarm = currentNotices().find(({ tone }) => tone !== "plain");
  const mode = currentNotices().find(({ kind }) => ["off", "shadow"].includes(kind));
  return mode ?? { tone: alarm?.tone ?? "good", label: "Live" };
}

/** Leaves out notices from an old answer, since they may have ended. */
function currentNotices() {
  const notices = health.error ? [] : health.data?.notices ?? [];
  return notices.filter(({ kind }) => kind !== "outage").map(({ kind, message }) => {
    const [tone, label] = NOTICES[kind] ?? ["warning", "Notice"];
    return { kind, message, tone, label };
  });
}

/** A policy's error goes on to quote the file, in lines that must stay aligned. */
function banner({ kind, message, tone, label }) {
  const [first, ...excerpt] = message.trimEnd().split("\n");
  return h("p", { class: `banner ${tone}`, "data-key": kind },
    h("strong", {}, `${label}. `), withCode(first),
    excerpt.length > 0 && h("code", { class: "excerpt" }, excerpt.join("\n")));
}

/** Shows the state of `feeds` beside the logo, in the banners and in the tab's title. */
export function showStatus(feeds) {
  const { tone, label, cause, detail } = connection(feeds);
  byId("connection").className = `state ${tone}`;
  render(byId("connection"), label);

  if (feeds.every((feed) => !feed.data)) freshAt = null;
  else if (feeds.every((feed) => feed.data && !feed.error)) freshAt = Date.now() / 1000;
  const isAnyStale = freshAt !== null && feeds.some((feed) => feed.data && feed.error);
  const age = isAnyStale ? ` Faded figures are from ${clock(freshAt)}.` : "";
  // An open look-up covers the page, so it has a banner of its own.
  for (const element of [byId("banner"), byId("subject-banner")]) {
    Object.assign(element, { hidden: !cause, className: `banner ${tone}` });
    render(element, cause &&
      [h("strong", {}, `${label}. `), withCode(cause), `${age} Trying again…`, rawDetail(detail)]);
  }

  const notices = currentNotices();
  render(byId("notices"), notices.map(banner));

  const blunting = notices.find(({ kind }) => ["no_app", "off", "shadow"].includes(kind));
  if (!cause && blunting) {
    Object.assign(byId("subject-banner"), { hidden: false, className: `banner ${blunting.tone}` });
    render(byId("subject-banner"), h("strong", {}, `${blunting.label}. `), blunting.message);
  }

  const alarm = cause ? label : notices[0]?.label;
  document.title = [alarm, health.data?.name, "Weirlock"].filter(Boolean).join(" · ");
}
