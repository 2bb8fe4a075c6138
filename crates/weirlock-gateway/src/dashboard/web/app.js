// Signs in and out, and starts the feeds.

import { allowances } from "./allowances.js";
import { get, hasToken, session, setToken, takeTokenFromAddress } from "./api.js";
import { audit } from "./audit.js";
import { bans, overrides } from "./bans.js";
import { clients } from "./clients.js";
import { byId, render } from "./dom.js";
import { Feed, feeds } from "./feed.js";
import { health } from "./health.js";
import { showStatus } from "./notices.js";
import { rules } from "./rules.js";
import { closeLookUp, followHistory } from "./subject.js";
import { traffic } from "./traffic.js";
import { usage } from "./usage.js";

// The page hides the buttons that this user's role may not press.
const me = new Feed({
  bodies: [],
  intervalMs: 15_000,
  load: (signal) => get("me", null, signal),
  show({ name, role }) {
    document.documentElement.dataset.role = role;
    render(byId("me"), `Signed in as ${name} (${role})`);
  },
});

// The banners speak of these. A ledger that is down says so in its own section.
const FEEDS = [traffic, clients, bans, allowances, overrides, rules, audit, health];

function enter(problem = "") {
  const isIn = hasToken();
  for (const element of document.querySelectorAll("[data-private]")) element.hidden = !isIn;
  byId("sign-in").hidden = isIn;
  render(byId("sign-in-problem"), problem);
  for (const element of document.querySelectorAll(".outcome")) render(element);
  for (const feed of [me, usage, ...FEEDS]) {
    if (isIn) feed.start();
    else feed.stop();
  }
  showStatus(FEEDS);
  if (isIn) return followHistory();
  closeLookUp();
  byId("token").focus();
}

function signOut(problem) {
  setToken(null);
  enter(problem);
}

feeds.addEventListener("settled", () => showStatus(FEEDS));
session.addEventListener("posted", () => {
  for (const feed of [clients, bans, allowances, overrides, rules, audit, health]) feed.refresh();
});
session.addEventListener("unauthorized", () => {
  signOut("That token wasn’t accepted. A generated one changes at each start.");
});
byId("sign-out").addEventListener("click", () => signOut());
byId("sign-in-form").addEventListener("submit", (event) => {
  event.preventDefault();
  // The whole address that the command prints will do as well.
  setToken(byId("token").value.trim().replace(/^http.*#token=/, ""));
  event.target.reset();
  enter();
});
addEventListener("hashchange", () => takeTokenFromAddress() && enter());

takeTokenFromAddress();
enter();
