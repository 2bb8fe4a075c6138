// The rules that the app has, and the form that changes one for a tier or for everyone.

import { change, failure, report } from "./actions.js";
import { get } from "./api.js";
import { byId, render } from "./dom.js";
import { Feed } from "./feed.js";
import { setOptions } from "./widgets.js";

const form = byId("rule-form");

export const rules = new Feed({
  bodies: [],
  load: async (signal) => (await get("rules", null, signal)).rules,
  show,
});

/** The names of the rules that the ledger records. */
export const billedRules = () => (rules.data ?? []).filter((r) => r.billed).map((r) => r.name);

const chosen = () => rules.data?.find(({ name }) => name === form.rule.value);

function show(all) {
  const names = all.map(({ name }) => name);
  setOptions(form.rule, names);
  setOptions(document.querySelector("[data-action=limit] [name=rule]"), names);
  const grant = document.querySelector("[data-action=grant]");
  setOptions(grant.rule, billedRules());
  grant.hidden = billedRules().length === 0;

  const rule = chosen();
  byId("change-rule").hidden = !rule;
  if (!rule) return;
  const tiers = new Set(all.flatMap((each) => Object.keys(each.tiers)));
  setOptions(form.subject, ["everyone", ...[...tiers.add("anonymous")].map((tier) => `tier:${tier}`)]);
  const limits = Object.entries(rule.tiers).map(([tier, limit]) => `${tier} ${limit}`);
  render(byId("rule-now"), limits.length > 0 && `The policy has: ${limits.join(", ")}.`);
  const label = { shadow: "Switch to shadow mode", enforce: "Enforce" }[nextMode(rule)];
  render(byId("switch-mode"), label ?? "Back to the policy’s mode");
}

function nextMode({ switched, shadow }) {
  if (switched) return null;
  return shadow ? "enforce" : "shadow";
}

form.rule.addEventListener("change", () => show(rules.data));
form.addEventListener("submit", (event) => {
  event.preventDefault();
  const action = event.submitter.value;
  const { rule, duration, subject, limit } = Object.fromEntries(new FormData(form));
  const body = action === "mode" ? { mode: nextMode(chosen()) } : { subject, limit };
  change(async (send) => {
    report(byId("rule-outcome"), await send(action, { rule, duration, ...body }).catch(failure));
  });
});
