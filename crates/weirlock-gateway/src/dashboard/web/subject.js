// The look-up of one subject, and the changes that can be made to it.

import { get, post } from "./api.js";
import { bans } from "./bans.js";
import { byId, h, onClick, render } from "./dom.js";
import { Feed } from "./feed.js";
import { duration, sentence, whole } from "./format.js";
import { meter, reasonTags, subjectButton } from "./widgets.js";

const DONE = {
  ban: "Banned.",
  unban: "Unbanned.",
  allow: "Exempted.",
  reset: "Its quota is full again.",
};

const dialog = byId("subject");
// A new object for each look-up, so that a late answer can tell that it is for an earlier one.
let current = null;

const why = new Feed({
  bodies: [byId("subject-body")],
  load: (signal) => get("why", { subject: current.subject }, signal),
  show,
});

export function closeLookUp() {
  dialog.close();
}

function lookUp(subject) {
  current = { subject, isChanging: false };
  render(byId("subject-heading"), subject);
  byId("actions").hidden = true;
  for (const form of dialog.querySelectorAll("form")) form.reset();
  report("");
  why.start();
  if (dialog.open) byId("subject-close").focus();
  else dialog.showModal();
}

function show(found) {
  const { subject, strikes, ban_count: banCount, limits, risk, reasons } = found;
  const figure = (label, value) => h("div", {}, h("dt", {}, label), h("dd", {}, whole(value)));
  render(byId("subject-heading"), subject);
  render(byId("subject-body"),
    h("ul", { id: "standing" }, standing(found)),
    h("dl", { class: "totals" },
      figure("Risk", risk), figure("Strikes", strikes), figure("Automatic bans", banCount)),
    reasonTags(reasons),
    h("h3", {}, "Limits in use"),
    limits.length === 0
      ? h("p", { class: "note" }, "None: it has its full quota.")
      : h("ul", { class: "rows" }, limits.map(limitRow)));
  byId("actions").hidden = false;
}

/** Everything that holds for the subject, since a ban and an exemption can both be in force. */
function standing({ subject, listed, allowed_for: allowedFor, bans: inForce }) {
  const item = (tone, heading, ...notes) => h("li", { class: tone },
    h("strong", {}, heading), notes.filter(Boolean).map((note) => h("p", {}, note)));
  const items = [
    listed === "deny" && item("bad", "On the deny list", "To change that, edit the policy."),
    listed === "allow" && item("good", "On the allow list", "To change that, edit the policy."),
    allowedFor !== null && item("good", `Exempt for ${duration(allowedFor)}`),
    ...inForce.map((ban) => item(
      "bad",
      ban.seconds_left === null ? "Banned with no end" : `Banned for ${duration(ban.seconds_left)}`,
      [ban.kind === "manual" ? "Manual" : "Automatic", ban.reason && ": ", ban.reason],
      ban.subject !== subject && ["The ban is on ", subjectButton(ban.subject)],
    )),
  ].filter(Boolean);
  return items.length > 0 ? items : item("plain", "Not banned");
}

function limitRow({ rule, tier, limit, used, remaining, reset_after: resetAfter }) {
  return h("li", {},
    h("div", {},
      h("b", {}, rule), tier && h("span", { class: "tag" }, tier),
      h("p", { class: "note" },
        `${limit}: ${whole(used)} used, full again in ${duration(resetAfter)}`)),
    h("div", { class: "figure" },
      h("b", {}, `${whole(remaining)} left`),
      meter(used / (used + remaining || 1), remaining === 0 ? "throttle" : "allow")));
}

function report(text, tone = "") {
  Object.assign(byId("outcome"), { textContent: text, className: tone });
}

async function change(form) {
  const lookedUp = current;
  if (lookedUp.isChanging) return;
  lookedUp.isChanging = true;
  const { action } = form.dataset;
  const fields = Object.fromEntries([...new FormData(form)].filter(([, value]) => value));
  report("Working…", "plain");
  try {
    const found = await post(action, { subject: why.data.subject, ...fields });
    bans.refresh();
    if (current !== lookedUp) return;
    why.accept(found);
    if (action === "unban" && found.bans.length > 0) {
      report(`A ban on ${found.bans[0].subject} still covers it.`, "warning");
    } else {
      report(DONE[action], "good");
    }
  } catch (error) {
    const doubt = error.status === 0 ? " The change may not have been made." : "";
    if (current === lookedUp) report(sentence(error.message) + doubt, "bad");
  } finally {
    lookedUp.isChanging = false;
  }
}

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

dialog.addEventListener("submit", (event) => {
  event.preventDefault();
  change(event.target);
});
byId("subject-close").addEventListener("click", closeLookUp);
// The sheet fills the dialog, so only a press on the backdrop has the dialog as its target.
dialog.addEventListener("mousedown", ({ target }) => target === dialog && closeLookUp());
dialog.addEventListener("close", () => {
  // The event comes late, perhaps after the next look-up has begun.
  if (dialog.open) return;
  why.stop();
  current = null;
});
