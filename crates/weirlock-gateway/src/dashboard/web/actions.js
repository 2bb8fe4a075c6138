// Makes changes to a subject, once for each press, and reports what the server says came of them.

import { post } from "./api.js";
import { byId, h, render } from "./dom.js";
import { sentence } from "./format.js";
import { rawDetail, withButtons, withCode } from "./widgets.js";

// Not every browser counts taps, so a second press within this time is taken for a double one.
const DOUBLE_PRESS_MS = 400;

const NAMES = {
  ban: "Ban",
  allow: "Allow",
  reset: "Reset",
  unblock: "Unblock",
  limit: "Change limit",
};

const confirmation = byId("confirmation");
let isChanging = false;

/** Runs `work(send)`, unless a change is under way. Buttons with `data-changes` rest meanwhile. */
export async function change(work) {
  if (isChanging) return;
  setChanging(true);
  for (const element of document.querySelectorAll(".outcome")) render(element);
  const pause = new Promise((resolve) => setTimeout(resolve, DOUBLE_PRESS_MS));
  try {
    await work(send);
  } finally {
    await pause;
    setChanging(false);
  }
}

function setChanging(is) {
  isChanging = is;
  for (const button of document.querySelectorAll("[data-changes]")) {
    // `disabled` would drop the focus.
    button.ariaDisabled = is ? "true" : null;
  }
}

/** Gives the server's answer, or null if it wanted a confirmation and the operator gave none. */
async function send(action, body) {
  try {
    return await post(action, { ...body, confirm: false });
  } catch (error) {
    if (error.status !== 409) throw error;
    const isSure = await isConfirmed(error.message, action);
    return isSure ? post(action, { ...body, confirm: true }) : null;
  }
}

function isConfirmed(loss, action) {
  render(byId("confirmation-reason"), withCode(sentence(loss)));
  render(byId("confirm"), loss.includes("is every address") ? `${NAMES[action]} the range` : NAMES[action]);
  confirmation.returnValue = "";
  confirmation.showModal();
  return new Promise((resolve) => {
    const answer = () => resolve(confirmation.returnValue === "yes");
    confirmation.addEventListener("close", answer, { once: true });
  });
}

/** As if the operator had chosen Cancel. */
export function cancelConfirmation() {
  confirmation.close();
}

/** What to `report` of a call that failed. */
export function failure({ status, message }) {
  const doubt = "The change may not have been made.";
  if (status === 503) {
    return { tone: "bad", message: `The store can’t be used. ${doubt}`, detail: message };
  }
  return { tone: "bad", message: status === 0 ? `${sentence(message)} ${doubt}` : message };
}

/** Shows an answer's `message` in `element`. Only a change that had an effect looks like success. */
export function report(element, { message, changed, detail, subject, undo, tone }) {
  const isSuccess = changed && !message.includes("no recent record");
  const classes = tone ?? (isSuccess ? "good" : "warning");
  render(element,
    message && h("p", { class: classes }, withButtons(sentence(message), subject), rawDetail(detail)),
    undo && undoButton(undo));
}

/** A button for a list's row. `action` and `body` say what it posts. */
export function actionButton(text, label, action, body, role = "for-admin") {
  const attributes = {
    class: role,
    "data-post": JSON.stringify([action, body]),
    "data-changes": "",
    "aria-disabled": isChanging && "true",
    "aria-label": label,
  };
  return h("button", attributes, text);
}

export const undoButton = (id, role = "for-support") => actionButton("Undo", null, "undo", { id }, role);

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-post]");
  if (!button) return;
  const outcome = button.closest("section, dialog").querySelector(".outcome");
  const [action, body] = JSON.parse(button.dataset.post);
  change(async () => report(outcome, await send(action, body).catch(failure)));
});

confirmation.addEventListener("click", ({ target }) => {
  if (target.matches("button")) confirmation.close(target.value);
});

// By the second click of a double click, another button may be under the pointer: the first has
// opened a dialog, closed one, or taken a row out of a list.
for (const type of ["mousedown", "click"]) {
  addEventListener(type, (event) => {
    const isGuarded = event.target.closest?.("dialog button, [data-changes], [data-subject]");
    if (event.detail < 2 || !isGuarded) return;
    event.preventDefault();
    event.stopPropagation();
  }, { capture: true });
}
// Nor is a key that is held down a second press.
addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.repeat) event.preventDefault();
});
