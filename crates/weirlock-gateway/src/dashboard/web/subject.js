// The look-up of one subject: what stops it, and the buttons that change that.

import { cancelConfirmation, change, failure, report } from "./actions.js";
import { get, session } from "./api.js";
import { details, loadCharts, loadCustomer, plan } from "./customer.js";
import { byId, focusHeading, h, onClick, render } from "./dom.js";
import { Feed } from "./feed.js";
import { duration, sentence, whole } from "./format.js";
import { reasonTags, subjectButton, withButtons, withCode } from "./widgets.js";

const CAUSES = {
  deny: "On the deny list",
  ban: "Banned",
  bad_credentials: "Too many wrong credentials",
  login_guard: "Too many failed logins",
  limit: "Over a limit",
  quota: "Out of quota",
  concurrency: "Too many requests at once",
  budget: "A shared budget is used up",
  risk: "Risk score too high",
  headers: "Suspicious headers",
  surge: "Login surge",
  challenge: "Must pass a challenge",
  overload: "The app is overloaded",
  request: "Its latest request was refused",
};

const dialog = byId("subject");
// A new object for each look-up, so that a late answer can tell that it is for an earlier one.
let current = null;
// The section from which the look-up was opened.
let origin = null;
// Whether the look-up's entry in the history is being left. Going back takes a moment.
let isGoingBack = false;

// What stopped the subject when the message on show was written.
let causesAtMessage = null;

const why = new Feed({
  bodies: [byId("subject-body")],
  async load(signal) {
    const { subject } = current;
    const found = await get("why", { subject }, signal);
    return { ...found, customer: await loadCustomer(subject, signal) };
  },
  show(found) {
    render(byId("subject-heading"), found.reference);
    render(byId("subject-body"), findings(found));
    byId("actions").hidden = false;
    // A message that says "would pass" must not stay above a summary that says otherwise.
    if (causesAtMessage !== null && causesAtMessage !== causesIn(found)) {
      causesAtMessage = null;
      render(byId("outcome"));
    }
    if (!current.hasCharts) {
      current.hasCharts = true;
      charts.start();
    }
  },
});

const charts = new Feed({
  bodies: [],
  intervalMs: 15_000,
  load: async (signal) => why.data && loadCharts(why.data.customer, signal),
  show: () => why.data && render(byId("subject-body"), findings(why.data)),
});

const causesIn = (found) => found.blocked_by.map(({ cause, subject }) => cause + subject).join();

export function closeLookUp() {
  cancelConfirmation();
  dialog.close();
}

/** Opens or closes the look-up, to match the history: after Back, Forward or a reload. */
export function followHistory() {
  if (history.state?.subject) lookUp(history.state.subject);
  else closeLookUp();
}

/** An open look-up has one entry in the history, so that Back closes it and keeps the page. */
function recordInHistory() {
  if (isGoingBack) return;
  const hasEntry = Boolean(history.state?.subject);
  if (current) {
    history[hasEntry ? "replaceState" : "pushState"]({ subject: current.subject }, "");
  } else if (hasEntry) {
    isGoingBack = true;
    history.back();
  }
}

function lookUp(subject) {
  current = { subject, grantId: newGrantId() };
  causesAtMessage = null;
  charts.stop();
  recordInHistory();
  render(byId("subject-heading"), subject);
  render(byId("outcome"));
  byId("actions").hidden = true;
  byId("more-actions").ariaExpanded = "false";
  for (const form of dialog.querySelectorAll("form")) form.reset();
  why.start();
  if (dialog.open) return byId("subject-close").focus();
  origin = document.activeElement.closest("section");
  dialog.showModal();
}

/** A grant that is sent again after a lost answer has the same id, and so counts once. */
function newGrantId() {
  return `dashboard-${crypto.getRandomValues(new BigUint64Array(1))[0].toString(16)}`;
}

function findings(found) {
  const { summary, blocked_by: blocks, related, reasons, customer } = found;
  const unblockedTone = found.would_pass ? "good" : "warning";
  const figure = (label, value) => h("div", {}, h("dt", {}, label), h("dd", {}, whole(value)));
  return [
    h("p", { id: "summary", class: blocks.length > 0 ? "bad" : unblockedTone }, withCode(summary)),
    plan(customer),
    h("ul", { id: "standing" }, blocks.map((block) => blockItem(block, found)), otherItems(found)),
    related.length > 0 && h("div", { id: "related", "data-key": "related" },
      h("h3", {}, "Callers lately refused at this address"),
      h("ul", { class: "rows" },
        related.map((subject) => h("li", { "data-key": subject }, subjectButton(subject))))),
    h("dl", { class: "totals" },
      figure("Risk", found.risk),
      figure("Strikes", found.strikes),
      figure("Automatic bans", found.ban_count)),
    reasonTags(reasons),
    details(customer, charts.data),
  ];
}

function item(tone, heading, secondsLeft, ...notes) {
  return h("li", { class: tone },
    h("p", { class: "heading" },
      h("strong", {}, heading),
      secondsLeft !== null && h("span", { class: "note" }, `${duration(secondsLeft)} left`)),
    notes.filter(Boolean).map((note) => h("p", {}, note)));
}

function blockItem({ cause, subject, rule, detail, seconds_left: left, fix, ...block }, found) {
  const heading = [CAUSES[cause] ?? cause, rule !== null && [": ", h("bdi", {}, rule)]];
  return item("bad", heading, left,
    withCode(sentence(detail)),
    ![found.subject, "global"].includes(subject) && ["Look up ", subjectButton(subject)],
    h("span", { class: "note" },
      h("b", {}, block.can_unblock ? "Unblock lifts this. " : "Unblock can’t lift this. "),
      !block.can_unblock && withButtons(sentence(fix), found.subject)));
}

/** What holds for the subject without stopping it, such as a ban that an allowance outweighs. */
function otherItems({ listed, allowed_for: allowedFor, bans, blocked_by: blocks }) {
  const stops = ({ subject }) => blocks.some((b) => b.cause === "ban" && b.subject === subject);
  return [
    listed === "allow" &&
      item("good", "On the allow list", null, "To change that, edit the policy."),
    allowedFor !== null && item("good", "Has an allowance", allowedFor),
    bans.filter((ban) => !stops(ban)).map(({ subject, reason, seconds_left: left }) =>
      item("plain", "A ban that doesn’t stop it now", left,
        ["The ban is on ", subjectButton(subject)], reason)),
  ];
}

async function submit(form, send) {
  const lookedUp = current;
  const fields = Object.fromEntries([...new FormData(form)].filter(([, value]) => value));
  const { action } = form.dataset;
  if (action === "grant") Object.assign(fields, { amount: Number(fields.amount), id: current.grantId });
  report(byId("outcome"), { tone: "plain", message: "Working…" });
  const answer = await send(action, { subject: why.data.reference, ...fields }).catch(failure);
  if (current !== lookedUp) return;
  if (action === "grant" && answer?.subject) current.grantId = newGrantId();
  if (answer?.reference) {
    why.accept({ ...answer, customer: why.data.customer });
    causesAtMessage = causesIn(answer);
  }
  report(byId("outcome"), answer ?? { tone: "plain", message: "Cancelled. Nothing was changed." });
}

session.addEventListener("posted", () => {
  causesAtMessage = null;
  why.refresh();
});
onClick(document, "subject", lookUp);
byId("look-up").addEventListener("submit", (event) => {
  event.preventDefault();
  const subject = byId("look-up-subject").value.trim();
  if (subject) lookUp(subject);
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey) return;
  if (event.target.matches("input:not([type=radio]), select")) return;
  event.preventDefault();
  byId("look-up-subject").focus();
  byId("look-up-subject").select();
});
addEventListener("popstate", () => {
  const wasAskedFor = isGoingBack;
  isGoingBack = false;
  // Another look-up may have begun since this page asked to go back.
  if (wasAskedFor) recordInHistory();
  else followHistory();
});

dialog.addEventListener("submit", (event) => {
  event.preventDefault();
  change((send) => submit(event.target, send));
});
byId("more-actions").addEventListener("click", ({ currentTarget: button }) => {
  button.ariaExpanded = String(button.ariaExpanded !== "true");
});
byId("subject-close").addEventListener("click", closeLookUp);
// The sheet fills the dialog, so only a press on the backdrop has the dialog as its target.
dialog.addEventListener("mousedown", (event) => {
  if (event.target !== dialog) return;
  event.preventDefault();
  if (event.detail < 2) closeLookUp();
});
dialog.addEventListener("close", () => {
  // The event comes late, perhaps after the next look-up has begun.
  if (dialog.open) return;
  why.stop();
  charts.stop();
  current = null;
  recordInHistory();
  // The browser gives the focus back to the row that was chosen, unless that has left its list.
  if (document.activeElement.closest("main, .top") === null) focusHeading(origin);
});
