// The bans in force. There may be very many, so the server searches and pages them.

import { get } from "./api.js";
import { byId, empty, h, onClick, render } from "./dom.js";
import { Feed } from "./feed.js";
import { duration, plural } from "./format.js";
import { lastOffset, pager, subjectButton, table } from "./widgets.js";

const PER_PAGE = 10;
const TYPING_PAUSE_MS = 250;
const COLUMNS = [["Subject"], ["Kind", "kind"], ["Reason"], ["Time left", "number"]];

const query = { search: "", offset: 0, limit: PER_PAGE };

export const bans = new Feed({ bodies: [byId("bans-body")], load, show });

async function load(signal) {
  const asked = { ...query };
  const page = await get("bans", asked, signal);
  const last = lastOffset(PER_PAGE, page.total);
  if (asked.offset <= last || signal.aborted) return { ...asked, ...page };
  // Bans have ended, and this page with them.
  query.offset = last;
  return load(signal);
}

function show({ search, offset, total, bans: page }) {
  const none = search
    ? empty("No ban matches", "To see if a ban on a range covers an address, look the address up.")
    : empty("Nobody is banned", "To ban a subject, look it up at the top of the page.");
  render(byId("bans-body"),
    total === 0 ? none : table("bans", COLUMNS, page.map(row)),
    pager(offset, PER_PAGE, total) ||
      (total > 0 && h("p", { class: "pager" }, plural(total, "ban"))));
}

function row({ subject, kind, reason, seconds_left: left }) {
  return h("tr", { "data-key": `${kind} ${subject}` },
    h("th", { scope: "row" }, subjectButton(subject)),
    h("td", { class: "kind" }, h("span", { class: "tag" }, kind)),
    h("td", { class: "reason" }, reason),
    h("td", { class: "number" }, left === null ? "No end" : duration(left)));
}

function ask(changes) {
  Object.assign(query, changes);
  bans.refresh();
}

let typing;
byId("bans-search").addEventListener("input", ({ target }) => {
  clearTimeout(typing);
  typing = setTimeout(() => ask({ search: target.value.trim(), offset: 0 }), TYPING_PAUSE_MS);
});
onClick(byId("bans"), "offset", (offset) => ask({ offset: Number(offset) }));
