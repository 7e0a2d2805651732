// Makes the document show a state. Nothing else changes its text, or hides or disables a control.

import { erase } from "./canvases.js";
import { codeBitrate } from "./client/tonewire.js";
import { linkTo } from "./links.js";
import { awaitsToken, codebooksInUse, isSamePlace, shownActivity } from "./state.js";
import { describeMembers, describeStatus } from "./status.js";

/** @import { State } from "./state.js" */

const FOCUS_RING_PIXELS = 6;
const GAP_PIXELS = 12;
const COPY_LABELS = { "": "Copy", copied: "Copied", failed: "Copy it by hand" };

/** @param {string} id */
export function element(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} id An input, a select or a button: anything with a value, that can be disabled. */
export function control(id) {
  return /** @type {HTMLInputElement} */ (element(id));
}

/**
 * @param {State} state
 * @param {State} before The last that was drawn.
 */
export function draw(state, before) {
  const focused = document.activeElement;
  const doing = shownActivity(state)?.plan.mode;
  const mode = !doing || doing === "open" ? "idle" : doing;
  for (const part of document.querySelectorAll("[data-for]")) {
    part.toggleAttribute("hidden", !part.getAttribute("data-for")?.split(" ").includes(mode));
  }
  drawBar(state);
  drawMembers(state);
  drawLink(state);
  drawSettings(state);
  drawFigures(state, before);
  moveFocus(state, before, focused);
}

/** @param {State} state */
function drawBar(state) {
  const { running, starting, outcome, settings } = state;
  const shown = shownActivity(state);
  const { text, tone = "" } = describeStatus(state);
  show(element("status"), text);
  element("status").className = tone;

  const { loadedBytes = 1, totalBytes = 1 } = starting?.download ?? {};
  const isLoading = starting?.step === "loading" && loadedBytes < totalBytes;
  const decoding = [running, starting].find((activity) => activity?.step === "decoding");
  const value = decoding?.decodedShare ?? loadedBytes / totalBytes;
  Object.assign(element("progress"), { hidden: !isLoading && !decoding, value });

  const mayTalk = [running, starting].some(
    (activity) => activity?.plan.source === "microphone" && !activity.self?.listenOnly,
  );
  const isAskedToListen = outcome?.kind === "invited" && outcome.invitation.mode === "listen";
  element("mute").hidden = shown ? !mayTalk : isAskedToListen;
  element("mute").ariaPressed = String(settings.muted);
  show(element("mute"), settings.muted ? "Unmute mic" : "Mute mic");
  control("stop").disabled = !shown;
  show(element("stop"), shown?.plan.mode === "call" ? "Leave" : "Stop");
  for (const id of ["clip", "microphone", "choose", "listen", "join"]) {
    control(id).disabled = !state.isSecure;
  }
}

/** @param {State} state */
function drawMembers({ running, settings }) {
  const list = element("members");
  const people = running ? describeMembers(running, settings.muted) : [];
  list.hidden = !people.length;
  while (list.children.length > people.length) list.lastElementChild?.remove();
  people.forEach(({ name, isSelf, doing }, index) => {
    const item = list.children[index] ?? list.appendChild(newMember());
    item.className = doing;
    item.ariaCurrent = isSelf ? "true" : null;
    show(item.children[0], name);
    show(item.children[1], doing && ` ${doing}`);
  });
}

function newMember() {
  const item = document.createElement("li");
  item.append(document.createElement("bdi"), document.createElement("small"));
  return item;
}

/** @param {State} state */
function drawLink({ running }) {
  const shared = running?.plan.name ? running : null;
  const link = shared ? linkTo(shared.plan) : "";
  element("share").hidden = !shared;
  if (control("link").value !== link) control("link").value = link;
  show(element("link-label"), shared?.plan.mode === "call" ? "Link to join" : "Link to listen");
  show(element("copy"), COPY_LABELS[shared?.copying ?? ""]);
  element("ticket-hint").hidden = !shared?.plan.token;
}

/** @param {State} state */
function drawSettings(state) {
  const { served, settings } = state;
  const codebooks = codebooksInUse(state);
  const count = `${codebooks} codebook${codebooks > 1 ? "s" : ""}`;
  const rate = served && Math.round(codeBitrate(served.model, codebooks));
  const bitrate = rate ? `${rate} bit/s (${count})` : count;
  control("codebooks").max = String(served?.model.codebooks ?? 16);
  control("codebooks").value = String(codebooks);
  control("codebooks").ariaValueText = bitrate;
  show(element("bitrate"), bitrate);
  control(settings.playsOriginal ? "plays-original" : "plays-decoded").checked = true;
  // Setting it again would disturb a menu that is open.
  if (Number(control("loss").value) !== settings.loss) control("loss").value = `${settings.loss}`;
}

/**
 * @param {State} state
 * @param {State} before
 */
function drawFigures(state, before) {
  const { running, outcome } = state;
  const result = outcome?.kind === "finished" ? outcome : null;
  const { figures = {} } = running ?? result ?? {};
  for (const figure of document.querySelectorAll("dd")) show(figure, figures[figure.id] || "–");

  const fallback = running?.fallback;
  element("fallback").hidden = !fallback;
  show(element("fallback-reason"), fallback ?? "");
  show(element("decoded-name"), running?.plan.mode === "call" ? "Whoever is speaking" : "Decoded");
  if (picturedPlan(state) !== picturedPlan(before)) {
    for (const canvas of document.querySelectorAll("canvas")) erase(canvas);
  }
}

/**
 * A file that has played to its end leaves its figures and pictures, until the next action.
 * @param {State} state
 */
function picturedPlan({ running, outcome }) {
  return running?.plan ?? (outcome?.kind === "finished" ? outcome.plan : null);
}

/**
 * Takes the keyboard to what is needed next, and off a control that has gone.
 * @param {State} state
 * @param {State} before
 * @param {Element | null} focused
 */
function moveFocus(state, before, focused) {
  const { outcome } = state;
  const isNew = outcome !== before.outcome;
  const ended = shownActivity(before)?.plan;
  if (isNew && awaitsToken(state)) {
    control("token").focus();
  } else if (isNew && outcome?.kind === "invited") {
    const first = element(outcome.invitation.mode === "call" ? "name" : "listen");
    first.focus();
    first.scrollIntoView({ block: "center" }); // with Join, which a phone has below it
  } else if (state.running?.plan.name && !isSamePlace(before.running?.plan, state.running.plan)) {
    revealLink();
  } else if (ended && focused?.matches(":disabled, [hidden], [hidden] *")) {
    element(shownActivity(state) ? "stop" : buttonFor(ended)).focus();
  }
}

/** On a phone the link and the members begin below the screen, so this scrolls them to its top. */
function revealLink() {
  const top = element("share").getBoundingClientRect().top - element("bar").offsetHeight;
  if (top < innerHeight / 2) return;
  element("copy").focus({ preventScroll: true });
  scrollBy(0, top - GAP_PIXELS);
}

/** @param {import("./state.js").Plan} plan */
function buttonFor({ mode, source }) {
  if (mode === "call") return "join";
  if (mode === "record" || mode === "open") return mode;
  if (!source) return "listen";
  if (source === "microphone") return "microphone";
  return source === "sample" ? "clip" : "choose";
}

/** The bar sticks to an edge of the screen, so this keeps the focused control from under it. */
export function keepFocusClearOfBar() {
  const bar = element("bar");
  function uncover() {
    const focused = document.querySelector(":focus-visible");
    if (!focused || bar.contains(focused)) return;
    const [cover, box] = [bar.getBoundingClientRect(), focused.getBoundingClientRect()];
    if (box.bottom <= cover.top || box.top >= cover.bottom) return;
    const comesFirst = focused.compareDocumentPosition(bar) & Node.DOCUMENT_POSITION_FOLLOWING;
    const room = cover.height + FOCUS_RING_PIXELS;
    scrollBy(0, comesFirst ? box.bottom + room - innerHeight : box.top - room);
  }
  new ResizeObserver(uncover).observe(bar);
  addEventListener("focusin", () => requestAnimationFrame(uncover)); // after the browser's own scroll
}

/**
 * @param {Element} target
 * @param {string} text Never read as HTML, as names come from other people.
 */
export function show(target, text) {
  if (target.textContent !== text) target.textContent = text; // or a screen reader would repeat it
}
