// The state in words: the status line, and the people in a call.

/** @import { Activity, Failure, Outcome, Plan, State } from "./state.js" */

/** @typedef {{text: string, tone?: "warning" | "error"}} Status */

/** @type {Record<string, string>} */
const EXPLANATIONS = {
  busy: "The server is full. Try again in a moment.",
  call_full: "That call is full: it holds eight people.",
  room_taken: "Someone else is publishing to that room.",
  shutting_down: "The server is shutting down.",
  wrong_model: "The server has changed its model. Start again.",
};
// The name "You" alone, or "(you)" within one: the two ways in which the list marks this end.
const SELF_MARK = /^\P{L}*you\P{L}*$|\p{Ps}\s*you\s*\p{Pe}/iu;
const INVISIBLE = /\p{Default_Ignorable_Code_Point}/gu;
const INSECURE =
  "Browsers allow live audio only over HTTPS or on localhost. Start the server with --tls-cert, or open it through a tunnel to localhost.";
const RECORDED = "This call is being recorded.";
const NOT_KEPT = "The server is out of reach, and this browser has not kept what that needs.";
const WARMING = "The server is warming up. This page will go on by itself.";

/**
 * @param {State} state
 * @returns {Status}
 */
export function describeStatus(state) {
  const { running, starting, outcome, settings, isServerWarming } = state;
  const plan = starting?.plan ?? (outcome && "plan" in outcome ? outcome.plan : null);
  if (!state.isSecure && plan?.mode !== "open") return { text: INSECURE, tone: "error" };
  if (starting) return isServerWarming ? warning(WARMING) : { text: describeStart(starting) };
  const trouble = running && describeTrouble(running);
  if (trouble) return warning(trouble);
  if (outcome?.kind === "failed") {
    const rest = running && outcome.plan ? " What was running goes on." : "";
    return { text: describeFailure(outcome.failure, outcome.plan) + rest, tone: "error" };
  }
  if (running?.members.some((member) => member.recording)) return warning(RECORDED);
  if (outcome?.kind === "renamed") return warning(describeRenaming(outcome));
  if (running) return { text: describeRunning(running, settings.muted) };
  if (isServerWarming) return warning(WARMING);
  if (outcome) return { text: describeOutcome(outcome) };
  return { text: "Pick a source, or join a call. To hear yourself, wear headphones." };
}

/**
 * Everyone in a call, this end first.
 * @param {Activity} call
 * @param {boolean} muted
 */
export function describeMembers({ self, members }, muted) {
  if (!self) return [];
  const others = members.map((member) => {
    const guest = `Guest ${member.id + 1}`;
    const passesForSelf = SELF_MARK.test(member.name.normalize("NFKC").replace(INVISIBLE, ""));
    const name = passesForSelf ? `${guest}: “${member.name}”` : member.name || guest;
    return { name, isSelf: false, doing: describeDoing(member) };
  });
  const name = self.name ? `${self.name} (you)` : "You";
  return [{ name, isSelf: true, doing: describeDoing({ ...self, muted }) }, ...others];
}

/** @param {{listenOnly: boolean, muted: boolean, speaking: boolean}} member */
function describeDoing({ listenOnly, muted, speaking }) {
  if (listenOnly) return "listening";
  if (muted) return "muted";
  return speaking ? "speaking" : "";
}

/** @param {Activity} activity */
function describeStart({ plan, step, download, connection }) {
  const isAsking = plan.mode === "call" ? connection === "open" : step === "opening";
  if (isAsking && plan.source === "microphone") return "Waiting for the microphone…";
  if (step === "decoding") return "Decoding the note…";
  if (step !== "loading") return "Connecting…";
  if (!download || download.loadedBytes === download.totalBytes) return "Starting the codec…";
  return `Loading the model, ${Math.round(download.totalBytes / 1e6)} MB…`;
}

/** @param {Activity} activity */
function describeTrouble({ connection, isInterrupted, lateMs }) {
  if (connection === "reconnecting") return "The connection was lost. Reconnecting…";
  if (connection === "stalled") return "The server is not answering…";
  if (isInterrupted) return "The system has paused the sound. Tap the page to go on.";
  return lateMs ? `The server is overloaded, and ${Math.round(lateMs)} ms late.` : "";
}

/**
 * @param {Activity} activity
 * @param {boolean} muted
 */
function describeRunning({ plan: { mode, name, source }, hasPublisher, step, seconds }, muted) {
  if (mode === "record") {
    if (step === "decoding") return "Finishing the note…";
    return `Recording: ${Math.floor(seconds)} s.${muted ? " The microphone is muted." : ""}`;
  }
  if (mode === "call") return `In the call ${name}.`;
  if (mode === "listen") {
    return hasPublisher ? `Listening to ${name}.` : `Nobody is publishing to ${name}.`;
  }
  const what = typeof source === "string" ? `the ${source}` : source?.name;
  const doing = mode === "publish" ? `Publishing ${what} to ${name}.` : `Streaming ${what}.`;
  return source === "microphone" && muted ? `${doing} It is muted.` : doing;
}

/** @param {Extract<Outcome, {kind: "renamed"}>} renaming */
function describeRenaming({ from, to }) {
  return from === null ? `The others now see you as “${to}”.` : `“${from}” is now “${to}”.`;
}

/** @param {Exclude<Outcome, {kind: "failed" | "renamed"}>} outcome */
function describeOutcome(outcome) {
  if (outcome.kind === "invited") {
    const { mode, name } = outcome.invitation;
    if (mode === "call") return `Press Join to enter the call ${name}.`;
    return `Press Listen to hear the room ${name}.`;
  }
  const wasCall = outcome.plan.mode === "call";
  if (outcome.kind === "stopped") return wasCall ? "You left the call." : "Stopped.";
  if (outcome.plan.mode === "record") return "The note is ready. Save it to keep it.";
  if (outcome.plan.mode === "open") return "The note is open.";
  return wasCall ? "The other end hung up." : "Finished.";
}

/**
 * @param {Failure} failure
 * @param {Plan | null} plan
 */
function describeFailure({ code = "", message }, plan) {
  const isNote = plan?.mode === "open" || plan?.mode === "record";
  if (isNote && code === "unreachable") return NOT_KEPT;
  if (isNote && code !== "unauthorized") return message;
  if (code !== "unauthorized") return EXPLANATIONS[code] ?? message;
  if (!plan?.token) return "This server needs a token. Type it or a ticket, and press Enter.";
  const cause = message.replace("The server reports: ", "").replace(/\.$/, "");
  return `The server refused the token: ${cause}.`;
}

/**
 * @param {string} text
 * @returns {Status}
 */
function warning(text) {
  return { text, tone: "warning" };
}
