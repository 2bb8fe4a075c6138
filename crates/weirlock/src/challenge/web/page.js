// Earns a pass, then repeats the request. The page is served at the address that was asked for, so
// there is no return address to forge, and a challenge lives only in its own page, so tabs can't
// collide.
(() => {
  "use strict";

  const MAX_ROUNDS = 3;
  const OPENING_MS = 3_000;
  const NO_PAGE_MS = 10_000;
  const RESEND_MS = 30_000;
  const REQUEST_TIMEOUT_MS = 20_000;
  const PROVIDER_TIMEOUT_MS = 8_000;
  const PROVIDER_APIS = {
    turnstile: "turnstile",
    hcaptcha: "hcaptcha",
    recaptcha: "grecaptcha",
    "recaptcha-v3": "grecaptcha",
  };
  const ROUNDS_KEY = "weirlock-rounds";

  // Each screen's state, and the names of its heading, its text and its button.
  const SCREENS = {
    working: ["working", "check_heading", "working"],
    checking: ["working", "check_heading", "checking"],
    captcha: ["captcha", "check_heading", "captcha"],
    captchaFailed: ["captcha", "check_heading", "captcha_failed", "try_again"],
    opening: ["done", "done_heading", "opening"],
    opened: ["done", "done_heading", "opened"],
    press: ["done", "done_heading", "done_heading", "try_again"],
    resend: ["unsent", "unsent_heading", "resend", "resend_button"],
    goBack: ["unsent", "unsent_heading", "go_back"],
  };

  const script = document.currentScript;
  const find = (name) => document.getElementById(`weirlock-${name}`);

  const data = JSON.parse(find("data").textContent);
  const { texts } = data;
  // Reloading repeats the request, which only the person may decide to do for a form.
  const mayReload = data.method === "GET" || data.method === "HEAD";

  // A reload from here counts as the site's own request, SameSite cookies and all. Reloading
  // another site's link or form would carry a forged request past the app's defences.
  // Over plain HTTP, browsers send no Sec-Fetch-Site, so only the referrer can tell.
  const isOwnRequest = data.fetch_site
    ? ["same-origin", "none"].includes(data.fetch_site)
    : document.referrer.startsWith(`${location.origin}/`);
  const mayOfferReload = mayReload || isOwnRequest;
  const isInFrame = top !== self;
  const reload = chooseReload();

  let openingTimer;

  /** Ends the check with the text of this name, and leaves the next move to the person. */
  class Stop extends Error {
    constructor(cause, text = texts[cause]) {
      super(text, { cause });
    }
  }

  async function run() {
    if (data.is_detour) return returnFromDetour();

    const isFramed = isInAnotherSite();
    if (navigator.cookieEnabled === false && !isFramed) throw new Stop("cookies");

    let challenge = data.challenge;
    for (let round = takeEarlierRounds() + 1; round <= MAX_ROUNDS; round++) {
      const answer = challenge ? await proveWork(challenge) : await askCaptcha(data.captcha);
      const body = new URLSearchParams(isFramed ? { ...answer, framed: 1 } : answer);
      const reply = await ask(data.submit, { method: "POST", body });

      if (reply.status === 200) {
        const cookie = await ask(data.submit);
        if (cookie.body.valid === false) throw new Stop(isFramed ? "framed" : "cookies");
        if (!mayReload) return show(mayOfferReload ? SCREENS.resend : SCREENS.goBack);
        showOpening();
        return reloadAfter(round);
      }
      if (reply.status === 400) {
        if (Object.values(answer).includes("unreachable")) throw new Stop("provider");
        if (!mayReload) throw new Stop("rejected");
        return reloadAfter(round);
      }
      challenge = reply.body.challenge;
      if (!challenge) throw new Stop("refused", refusal(reply.body));
    }
    throw new Stop("looping");
  }

  function isInAnotherSite() {
    try {
      return top.location.origin !== location.origin;
    } catch {
      return true;
    }
  }

  // Answering

  async function proveWork(challenge) {
    showWorking();
    showProgress(0);
    const solution = await solve(challenge.parameters).catch((error) => {
      console.error(error);
      throw new Stop("worker");
    });
    showProgress(1);
    return { altcha: btoa(JSON.stringify({ challenge, solution })) };
  }

  function solve(parameters) {
    return new Promise((resolve, reject) => {
      const worker = new Worker(new URL("worker.js", script.src));
      worker.onerror = reject;
      worker.onmessage = ({ data }) =>
        data.solution ? resolve(data.solution) : showProgress(data.progress);
      worker.postMessage(parameters);
    });
  }

  async function askCaptcha(captcha) {
    const hasWidget = captcha.provider !== "recaptcha-v3";
    show(hasWidget ? SCREENS.captcha : SCREENS.checking);
    const provider = await loadProvider(captcha, hasWidget ? "explicit" : captcha.site_key);
    // The server decides whether this is an outage: a bot could block the script on purpose.
    if (!provider) return { [captcha.field]: "unreachable" };
    if (!hasWidget) {
      const token = provider.execute(captcha.site_key, { action: "weirlock" });
      return { [captcha.field]: await token.then(null, () => "unreachable") };
    }

    const token = await new Promise((resolve) => {
      provider.render(findOrCreate("captcha", "div"), {
        sitekey: captcha.site_key,
        theme: matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light",
        callback: resolve,
        // The widgets retry by themselves, so a token may still follow.
        "error-callback": () => show(SCREENS.captchaFailed),
      });
    });
    return { [captcha.field]: token };
  }

  /** Resolves to the provider's API, or to null if its script doesn't arrive in time. */
  function loadProvider(captcha, render) {
    return new Promise((resolve) => {
      window.weirlockProviderLoaded = () => resolve(window[PROVIDER_APIS[captcha.provider]]);
      const tag = document.createElement("script");
      tag.src = `${captcha.script}?render=${encodeURIComponent(render)}&onload=weirlockProviderLoaded`;
      tag.nonce = script.nonce;
      tag.onerror = () => resolve(null);
      setTimeout(resolve, PROVIDER_TIMEOUT_MS, null);
      document.head.append(tag);
    });
  }

  /** Repeats a failed request at the press of a button, so that the work done isn't lost. */
  async function ask(path, options) {
    // Against the origin, because fetch refuses a URL that inherits the page's user and password.
    const url = new URL(path, location.origin);
    for (;;) {
      const timeout = new AbortController();
      setTimeout(() => timeout.abort(), REQUEST_TIMEOUT_MS);
      try {
        const reply = await fetch(url, { ...options, cache: "no-store", signal: timeout.signal });
        return { status: reply.status, body: await reply.json() };
      } catch {
        await new Promise((retry) => showStopped(new Stop("network"), retry));
        showWorking();
      }
    }
  }

  function chooseReload() {
    if (isOwnRequest) return () => location.reload();
    if (isInFrame && data.fetch_site === "cross-site") return reloadFromSandbox;
    return takeDetour;
  }

  /** The gate's `again` page belongs to no site, so the request that it makes is cross-site. */
  function reloadFromSandbox() {
    const target = location.pathname + location.search + location.hash;
    location.replace(new URL(`again?${encodeURIComponent(target)}`, script.src));
  }

  // The detour. To repeat another site's link, this page opens the gate's `back` page, which goes
  // back in history. The browser then sends the request as it did the first time, with the same
  // Sec-Fetch-Site, Referer and SameSite cookies.
  //
  // Don't call `history.replaceState` before a detour: Chromium would then count this history entry
  // as the site's own request, even for the browser's reload button.

  function takeDetour() {
    // Until the load event is over, a navigation replaces this history entry instead of adding one.
    const leave = () => setTimeout(() => location.assign(new URL("back", script.src)));
    if (document.readyState === "complete") leave();
    else addEventListener("load", leave);
  }

  function returnFromDetour() {
    showOpening();
    storeRounds(takeEarlierRounds());
    history.back();
  }

  // The loop guard. Rounds are handed from each page to the next, rather than counted per minute,
  // so that it also stops a device too slow to fit three rounds into a minute. The next page's
  // request starts before this page goes. One that starts later has had a success before it.

  function reloadAfter(rounds) {
    if (reload === reloadFromSandbox) {
      // The sandboxed page can't hand the rounds on, and it sends no referrer.
      if (!storeRounds(rounds, OPENING_MS) && !document.referrer) throw new Stop("looping");
      return reload();
    }
    if (!isOwnRequest && isInFrame) {
      // Frames share one history. If several take a detour at once, Firefox 153 crashes and
      // Chromium leaves some behind. So each waits for a press.
      clearTimeout(openingTimer);
      return show(SCREENS.press);
    }
    const isStored = storeRounds(rounds);
    if (!isOwnRequest) {
      // Without storage, only the first round is automatic.
      const [{ type }] = performance.getEntriesByType("navigation");
      if (!isStored && type === "back_forward") throw new Stop("looping");
      return takeDetour();
    }
    if (!isStored) {
      // Second choice, because the site's own router will find this in its history entry.
      history.replaceState({ ...history.state, [ROUNDS_KEY]: roundsRecord(rounds, 1_000) }, "");
      // Only a true reload keeps that entry's state.
      return reload();
    }
    return location.hash ? reloadAtFragment() : reload();
  }

  /** Returns false if storage is blocked. */
  function storeRounds(rounds, slackOnLeaving = 20) {
    const keep = (slack) =>
      sessionStorage.setItem(ROUNDS_KEY, JSON.stringify(roundsRecord(rounds, slack)));
    try {
      keep(1_000);
    } catch {
      return false;
    }
    addEventListener("pagehide", () => keep(slackOnLeaving));
    return true;
  }

  function roundsRecord(rounds, slack) {
    return { rounds, until: performance.timeOrigin + performance.now() + slack };
  }

  /**
   * A reload would keep this page's scroll position instead of going to the fragment, and a
   * navigation to the current address would only scroll. So step to an equivalent address first.
   */
  function reloadAtFragment() {
    const { href } = location;
    history.replaceState(history.state, "", href.replace("#", location.search ? "&#" : "?#"));
    location.replace(href);
  }

  /** Forgets them too, so that whoever reloads a page that has stopped gets a fresh start. */
  function takeEarlierRounds() {
    let { [ROUNDS_KEY]: record, ...rest } = history.state ?? {};
    if (record) history.replaceState(rest, "");
    try {
      record = JSON.parse(sessionStorage.getItem(ROUNDS_KEY)) ?? record;
      sessionStorage.removeItem(ROUNDS_KEY);
    } catch {
      // Storage is blocked, so the history entry had the only record.
    }
    return record && performance.timeOrigin <= record.until ? record.rounds : 0;
  }

  // Showing

  function show([state, heading, text, label]) {
    display(state, texts[heading], texts[text], mayOfferReload && texts[label], reload);
  }

  /** A form won't go on by itself, so its text doesn't say that. */
  function showWorking() {
    show(mayReload ? SCREENS.working : SCREENS.checking);
  }

  function showOpening() {
    show(SCREENS.opening);
    // A request that brings an attachment leaves this page in place. So does a slow page at first, and
    // no event tells the two apart.
    openingTimer = setTimeout(show, NO_PAGE_MS, SCREENS.opened);
  }

  function showStopped({ cause, message }, onPress) {
    clearTimeout(openingTimer);
    const heading = texts[`${cause}_heading`];
    const text = mayReload ? message : `${message} ${texts.unsent}`;
    if (cause === "framed" && mayReload) {
      display("stopped", heading, text);
      return showLinkToNewTab();
    }
    const label = (onPress || mayOfferReload) && texts.try_again;
    display("stopped", heading, text, label, onPress ?? reload);
  }

  /**
   * A tab that this page opened would count as the site's own request. A sandboxed frame belongs to
   * no site, so a link inside it counts as cross-site.
   */
  function showLinkToNewTab() {
    const link = document.createElement("a");
    Object.assign(link, { href: location.href, target: "_blank", rel: "noreferrer" });
    link.textContent = texts.framed_button;

    const frame = document.createElement("iframe");
    frame.sandbox = "allow-popups allow-popups-to-escape-sandbox";
    Object.assign(frame, { id: "weirlock-link", title: link.textContent, srcdoc: link.outerHTML });
    find("button").after(frame);
  }

  function display(state, heading, text, label, onPress) {
    document.documentElement.dataset.weirlock = state;
    find("heading")?.replaceChildren(heading);
    if (find("heading")) document.title = heading;
    find("progress")?.toggleAttribute("hidden", state !== "working");

    const status = findOrCreate("status", "p");
    status.setAttribute("role", "status");
    // Screen readers would announce the same text again.
    if (status.textContent !== text) status.textContent = text;

    findOrCreate("captcha", "div").hidden = state !== "captcha";

    const button = findOrCreate("button", "button");
    Object.assign(button, { hidden: !label, disabled: false, textContent: label || "" });
    button.onclick = () => {
      // A second click would send a form twice.
      button.disabled = onPress === reload;
      onPress();
      // The person may decline the browser's question whether to send it again.
      setTimeout(() => (button.disabled = false), RESEND_MS);
    };
    if (state === "stopped" || state === "unsent") {
      const next = label ? button : (find("heading") ?? status);
      if (!label) next.tabIndex = -1;
      next.focus();
    }
  }

  function showProgress(fraction) {
    find("progress")?.setAttribute("value", fraction);
  }

  function findOrCreate(name, tag) {
    const create = () => Object.assign(document.createElement(tag), { id: `weirlock-${name}` });
    return find(name) ?? document.body.appendChild(create());
  }

  /** The server gives its reason in English only. */
  function refusal({ detail, retry_after: seconds }) {
    const hasReason = typeof detail === "string" && detail && texts.lang === "en";
    const reason = hasReason ? asSentence(detail) : texts.refused;
    return seconds > 0 ? `${reason} ${comeBackIn(seconds)}` : reason;
  }

  function asSentence(text) {
    return text[0].toUpperCase() + text.slice(1) + (/[.!?]$/.test(text) ? "" : ".");
  }

  /** Rounds up, so that whoever waits that long isn't refused again. */
  function comeBackIn(seconds) {
    const units = [["in_days", 86_400], ["in_hours", 3_600], ["in_minutes", 60]];
    const [name, size] = units.find(([, size]) => seconds >= 2 * size) ?? ["in_seconds", 1];
    return texts[name].replace("{n}", Math.max(2, Math.ceil(seconds / size)));
  }

  function start() {
    run().catch((error) => {
      if (!(error instanceof Stop)) console.error(error);
      showStopped(error instanceof Stop ? error : new Stop("broken"));
    });
  }

  // A custom template may put this script ahead of its elements, or of any body at all.
  if (document.readyState === "loading") document.addEventListener("DOMContentLoaded", start);
  else start();
})();
