// The page's loop. Controls and activities send events, `next` gives the new state, and then the
// activities and the document are made to match it.

import { Runner, unlockAudio } from "./activity.js";
import { checkName, describeModel } from "./client/tonewire.js";
import { control, draw, element, keepFocusClearOfBar } from "./draw.js";
import { drawNote } from "./draw-note.js";
import { untilWarm } from "./health.js";
import { linkTo, readLink, recall, remember, SERVER } from "./links.js";
import { NoteRunner } from "./notes.js";
import { isOutdated, Keeper } from "./offline.js";
import { awaitsToken, INITIAL, mayEnterStart, next, shownActivity } from "./state.js";
import { ignoreStrayTaps } from "./taps.js";

/** @import { UnlockedAudio } from "./activity.js" */
/** @import { Activity, PageEvent, Plan, Settings } from "./state.js" */

const NEWS_MS = 8000; // for how long an error or a rename hides the status of what is running

let state = { ...INITIAL, isSecure: isSecureContext };
let lastId = 0;
/** @type {Map<number, Runner | NoteRunner>} */
const runners = new Map();
const keeper = new Keeper(dispatch, () => typed("token"));
/** @type {UnlockedAudio | undefined} Made in the click that opens the file picker. */
let audioForFile;
/** @type {ReturnType<typeof setTimeout> | undefined} */
let newsTimer;

/** @param {PageEvent} event */
function dispatch(event) {
  const before = state;
  state = next(state, event);
  draw(state, before);
  drawNote(state, before);
  keeper.apply(state);
  for (const [id, runner] of runners) {
    if (id === state.running?.id || id === state.starting?.id) {
      runner.apply(state);
    } else {
      runners.delete(id);
      runner.close();
      const isShared = [...runners.values()].some(({ audio }) => audio === runner.audio);
      if (!isShared) runner.audio?.context.close();
    }
  }
  if (state.outcome && (state.outcome !== before.outcome || event.type === "edit")) {
    clearTimeout(newsTimer);
    newsTimer = setTimeout(dispatch, NEWS_MS, { type: "expire" });
  }
  if (state.running && state.running.id !== before.running?.id) keepAddress(state.running.plan);
  if (event.type === "failed" && event.failure.code === "unreachable") {
    isOutdated().then((is) => is && refuse("The server has been upgraded. Reload this page."));
  }
}

/**
 * @param {Pick<Plan, "mode" | "name" | "source">} wanted
 * @param {UnlockedAudio} [audio]
 */
function start({ mode, name, source }, audio) {
  try {
    const plan = { ...readFields(), mode, source, name: name && checkName(name) };
    const id = ++lastId;
    const runner =
      mode === "record" || mode === "open"
        ? new NoteRunner(id, plan, mode === "record" ? unlockAudio() : undefined, dispatch)
        : new Runner(id, plan, audio ?? unlockAudio(), dispatch);
    runners.set(id, runner);
    dispatch({ type: "start", id, plan });
    const running = runners.get(state.running?.id ?? 0);
    if (state.starting?.id === id) runner.start(running instanceof Runner ? running : undefined);
  } catch (error) {
    audio?.context.close();
    refuse(/** @type {Error} */ (error).message);
  }
}

/** @returns {Omit<Plan, "mode" | "name" | "source">} */
function readFields() {
  return {
    token: typed("token"),
    coding: typed("coding") === "server" ? "server" : "auto",
    displayName: typed("name"),
    echoCancellation: control("echo").checked,
    line: readLink().line,
  };
}

/**
 * @param {Plan["source"]} source
 * @param {UnlockedAudio} [audio]
 */
function stream(source, audio) {
  const name = typed("room");
  start({ mode: name ? "publish" : "roundtrip", name, source }, audio);
}

function listen() {
  if (typed("room")) start({ mode: "listen", name: typed("room"), source: null });
  else refuse("Name a room to listen to.");
}

function join() {
  // Anyone who knows a call's name can join it, so a new one's must be hard to guess.
  if (!typed("call")) control("call").value = crypto.randomUUID().slice(-12);
  start({ mode: "call", name: typed("call"), source: "microphone" });
}

function record() {
  if (state.running?.plan.mode === "record") dispatch({ type: "stop" });
  else start({ mode: "record", name: "", source: "microphone" });
}

/** @param {File} file */
function openNote(file) {
  start({ mode: "open", name: "", source: file });
}

/** @param {string} id A file input's. */
function takeFile(id) {
  const [file] = control(id).files ?? [];
  control(id).value = ""; // or choosing the same file again would do nothing
  return file;
}

/** Enter in Token presses the last button again, with the fields as they are now. */
function useToken() {
  const refused = awaitsToken(state);
  const mode = (refused ?? state.running?.plan)?.mode;
  if (mode === "call") join();
  else if (mode === "listen") listen();
  else if (refused && (mode === "record" || mode === "open")) start(refused);
  else if (refused) stream(refused.source);
}

function copyLink() {
  if (!state.running) return;
  const { id, plan } = state.running;
  control("link").select();
  navigator.clipboard.writeText(linkTo(plan)).then(
    () => dispatch({ type: "update", id, news: { copying: "copied" } }),
    () => dispatch({ type: "update", id, news: { copying: "failed" } }),
  );
}

/** Fills in what the address says, and what this tab had when it was last there. */
function followLink() {
  const { invitation, token } = readLink();
  const ticket = token ?? (invitation && recall(linkTo(invitation)));
  if (ticket) control("token").value = ticket;
  if (invitation) {
    control(invitation.mode === "call" ? "call" : "room").value = invitation.name;
    dispatch({ type: "invite", invitation });
    const stillThere = shownActivity(state);
    if (stillThere) renewTicket(stillThere, token);
  } else if (state.running?.plan.name) {
    dispatch({ type: "stop" }); // as after Back: the address no longer names the call or the room
  }
}

/**
 * Moves what is running to the ticket of a link that leads to the same call or room.
 * @param {Activity} activity
 * @param {string | null} token
 */
function renewTicket({ id, plan, self }, token) {
  const isLive = plan.source === null || plan.source === "microphone"; // a file would begin again
  if (token && token !== plan.token && isLive) {
    if (self?.listenOnly) set({ muted: true }); // or a link could make a listener heard unawares
    start(plan, runners.get(id)?.audio); // with no click, Safari would start no new audio
  }
  if (state.running) keepAddress(state.running.plan);
}

/**
 * Makes the address a link that is safe to pass on, and has a reload come back with the same ticket.
 * @param {Plan} plan
 */
function keepAddress(plan) {
  remember("token", plan.token);
  if (plan.name) remember(linkTo(plan), plan.token);
  const line = plan.line ? `&line=${plan.line}` : "";
  history.replaceState(null, "", plan.name ? linkTo(plan) + line : SERVER);
}

/** @param {Partial<Settings>} settings */
function set(settings) {
  dispatch({ type: "set", settings });
  remember("muted", String(state.settings.muted));
}

/** @param {string} message */
function refuse(message) {
  dispatch({ type: "refuse", failure: { message } });
}

/** @param {string} id */
function typed(id) {
  return control(id).value.trim();
}

/**
 * @param {string} id
 * @param {() => void} action
 */
function onEnter(id, action) {
  element(id).onkeydown = ({ key, isComposing, repeat }) => {
    if (key === "Enter" && !isComposing && !repeat) action();
  };
}

element("clip").onclick = () => stream("sample");
element("microphone").onclick = () => stream("microphone");
element("choose").onclick = () => {
  audioForFile?.context.close();
  audioForFile = unlockAudio();
  element("file").click();
};
element("file").oncancel = () => {
  audioForFile?.context.close();
  audioForFile = undefined;
};
element("file").onchange = () => {
  const file = takeFile("file");
  if (!file) return;
  if (/\.twr$/i.test(file.name)) {
    audioForFile?.context.close();
    openNote(file);
  } else {
    stream(file, audioForFile);
  }
  audioForFile = undefined;
};
element("record").onclick = record;
element("open").onclick = () => element("note-file").click();
element("note-file").onchange = () => {
  const file = takeFile("note-file");
  if (file) openNote(file);
};
element("keep").onclick = () => keeper.keep(Infinity);
element("listen").onclick = listen;
element("join").onclick = join;
element("stop").onclick = () => dispatch({ type: "stop" });
element("mute").onclick = () => set({ muted: !state.settings.muted });
element("copy").onclick = copyLink;
element("codebooks").oninput = () => set({ codebooks: control("codebooks").valueAsNumber });
element("loss").oninput = () => set({ loss: Number(control("loss").value) });
element("plays").oninput = () => set({ playsOriginal: control("plays-original").checked });

for (const id of ["token", "room", "call", "name"]) {
  element(id).oninput = () => dispatch({ type: "edit" });
}
for (const id of ["token", "name"]) {
  control(id).value = recall(id) ?? "";
  element(id).addEventListener("input", () => remember(id, control(id).value));
}
onEnter("token", useToken);
onEnter("room", () => mayEnterStart(state, "listen") && listen());
for (const id of ["call", "name"]) onEnter(id, () => mayEnterStart(state, "call") && join());
addEventListener("hashchange", followLink);
addEventListener("pagehide", () => dispatch({ type: "stop" }));

keepFocusClearOfBar();
ignoreStrayTaps();
set({ muted: recall("muted") === "true" });
followLink();
untilWarm(dispatch)
  .then(() => describeModel(SERVER, { token: typed("token") }))
  .then((served) => state.served ?? dispatch({ type: "server", news: { served } }))
  .catch(({ code, message }) => {
    // If it needs a token, the first start will say so.
    if (code === "shutting_down") refuse(message);
    if (code === "unreachable" && !lastId) refuse("The server is out of reach.");
  });
