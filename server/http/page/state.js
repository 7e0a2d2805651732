// All that the page knows, and every way in which it changes. Nothing here touches the browser.
//
// An activity is one go at a round trip, a broadcast, listening, a call, or recording or opening a
// note. It is `starting` from the click until it is accepted, and `running` from then on. Every
// answer names its activity, and one for an activity that has left the state is ignored.

/** @import { Member, Model, State as Connection } from "./client/tonewire.js" */

/**
 * What the user asked for.
 * @typedef {object} Plan
 * @property {"roundtrip" | "publish" | "listen" | "call" | "record" | "open"} mode
 * @property {string} name The room's or the call's. Empty for a round trip.
 * @property {"microphone" | "sample" | File | null} source
 * @property {string} token
 * @property {"auto" | "server"} coding
 * @property {string} displayName
 * @property {boolean} echoCancellation
 * @property {number | undefined} line A call's rate in kbit/s, if the link gives it.
 */

/**
 * @typedef {object} Activity
 * @property {number} id
 * @property {Plan} plan
 * @property {"opening" | "reaching" | "loading" | "connecting" | "decoding"} step How far it has come.
 * @property {number} seconds Of a note that is being recorded.
 * @property {number} decodedShare Of a note, from 0 to 1.
 * @property {{loadedBytes: number, totalBytes: number} | null} download
 * @property {string} fallback Why the server does the coding, if the user did not ask for that.
 * @property {Connection} connection
 * @property {number} lateMs
 * @property {boolean} isInterrupted Whether the system has paused the sound.
 * @property {boolean} hasPublisher
 * @property {{name: string, listenOnly: boolean, speaking: boolean} | null} self This end of a call.
 * @property {Member[]} members
 * @property {"" | "copied" | "failed"} copying
 * @property {Record<string, string>} figures By the id of the element that shows each.
 */

/**
 * @typedef {object} Settings
 * @property {boolean} muted It outlasts every activity, so that only the user unmutes.
 * @property {number | null} codebooks Null until the slider is moved.
 * @property {number} loss
 * @property {boolean} playsOriginal
 */

/** @typedef {{file: File, sound: Blob, seconds: number, tags: [string, string][]}} Note */

/** @typedef {{code?: string, message: string}} Failure */

/**
 * How the last action ended, or other news.
 * @typedef {{kind: "stopped", plan: Plan}
 *   | {kind: "finished", plan: Plan, figures: Record<string, string>}
 *   | {kind: "failed", plan: Plan | null, failure: Failure}
 *   | {kind: "invited", invitation: Invitation}
 *   | {kind: "renamed", from: string | null, to: string}} Outcome `from` is null for this end.
 */

/** @typedef {{mode: "call" | "listen", name: string}} Invitation */

/**
 * @typedef {object} State
 * @property {Activity | null} running
 * @property {Activity | null} starting What runs goes on until this is accepted.
 * @property {Outcome | null} outcome
 * @property {Settings} settings
 * @property {{model: Model, defaultCodebooks: number} | null} served
 * @property {Note | null} note The last that was recorded or opened.
 * @property {{step: "unknown" | "offered" | "loading" | "kept", bytes: number, loaded?: number}} offline
 *   How far the browser has come in keeping what plays notes.
 * @property {boolean} isServerWarming
 * @property {boolean} isSecure Whether the browser allows live audio at this address.
 */

/**
 * @typedef {{type: "start", id: number, plan: Plan}
 *   | {type: "stop"}
 *   | {type: "set", settings: Partial<Settings>}
 *   | {type: "edit" | "expire"}
 *   | {type: "refuse", failure: Failure}
 *   | {type: "invite", invitation: Invitation}
 *   | {type: "server", news: Partial<Pick<State, "served" | "isServerWarming" | "offline">>}
 *   | {type: "update", id: number, news: Partial<Activity>}
 *   | {type: "connecting" | "finished", id: number}
 *   | {type: "accepted", id: number, model: Model, codebooks: number}
 *   | {type: "noted", id: number, note: Note}
 *   | {type: "failed", id: number, failure: Failure}} PageEvent
 */

/** @type {State} */
export const INITIAL = {
  running: null,
  starting: null,
  outcome: null,
  settings: { muted: false, codebooks: null, loss: 0, playsOriginal: false },
  served: null,
  note: null,
  offline: { step: "unknown", bytes: 0 },
  isServerWarming: false,
  isSecure: true,
};

/**
 * @param {State} state
 * @param {PageEvent} event
 * @returns {State}
 */
export function next(state, event) {
  if ("id" in event && event.type !== "start") return afterAnswer(state, event);
  switch (event.type) {
    case "start": {
      const { id, plan } = event;
      const message = whyNotReplace(state.running?.plan, plan);
      if (message) return next(state, { type: "refuse", failure: { message } });
      const starting = isThereAlready(state, plan) ? null : newActivity(id, plan);
      return { ...state, starting, outcome: null };
    }
    case "stop": {
      const plan = shownActivity(state)?.plan;
      if (!plan) return state;
      if (state.running && plan.mode === "record") {
        return { ...state, running: { ...state.running, step: "decoding" }, outcome: null };
      }
      return { ...state, running: null, starting: null, outcome: { kind: "stopped", plan } };
    }
    case "set":
      return { ...withoutFailure(state), settings: { ...state.settings, ...event.settings } };
    case "edit": // a refused token's message stays while another is typed
      return awaitsToken(state) ? state : withoutFailure(state);
    case "expire": // the status line goes back to what is running
      return state.running ? { ...state, outcome: null } : state;
    case "refuse":
      return { ...state, outcome: { kind: "failed", plan: null, failure: event.failure } };
    case "invite": {
      const { invitation } = event;
      if (leadsTo(invitation, shownActivity(state)?.plan)) return state;
      if (state.running?.plan.mode === "record") return next(state, { type: "stop" });
      return { ...state, running: null, starting: null, outcome: { kind: "invited", invitation } };
    }
    case "server":
      return { ...state, ...event.news };
  }
}

/**
 * @param {State} state
 * @param {Exclude<Extract<PageEvent, {id: number}>, {type: "start"}>} event
 * @returns {State}
 */
function afterAnswer(state, event) {
  const slot = state.starting?.id === event.id ? "starting" : "running";
  const activity = state[slot];
  if (activity?.id !== event.id) return state;
  const { plan, figures } = activity;
  switch (event.type) {
    case "update": {
      const updated = { ...activity, ...event.news };
      const renaming = slot === "running" ? findRenaming(activity, updated) : null;
      return { ...state, [slot]: updated, outcome: renaming ?? state.outcome };
    }
    case "connecting": {
      // The server would refuse a second publisher, though both are this page.
      const old = state.running?.plan;
      const makesWay =
        old?.mode === "roundtrip" || (plan.mode === "publish" && isSamePlace(old, plan));
      const running = makesWay ? null : state.running;
      return { ...state, running, starting: { ...activity, step: "connecting" } };
    }
    case "accepted": {
      const served = { model: event.model, defaultCodebooks: event.codebooks };
      return { ...state, running: activity, starting: null, outcome: null, served };
    }
    case "finished":
      return { ...state, [slot]: null, outcome: { kind: "finished", plan, figures } };
    case "noted": {
      const { note } = event;
      const outcome = /** @type {const} */ ({ kind: "finished", plan, figures });
      return { ...state, running: null, starting: null, note, outcome };
    }
    case "failed": {
      const { failure } = event;
      // A call that has handed its seat over cannot go on, though its successor has failed.
      const running = state.running?.connection === "closed" ? null : state.running;
      /** @type {State} */
      const failed = {
        ...state,
        running,
        [slot]: null,
        outcome: { kind: "failed", plan, failure },
      };
      if (failure.code !== "wrong_model" || plan.mode === "open") return failed;
      return { ...failed, served: null, settings: { ...state.settings, codebooks: null } };
    }
  }
}

/**
 * The activity whose controls and figures the page shows.
 * @param {State} state
 */
export function shownActivity({ running, starting }) {
  return running ?? starting;
}

/**
 * The plan that the server has just refused for its token, if any.
 * @param {State} state
 */
export function awaitsToken({ outcome }) {
  const isRefused = outcome?.kind === "failed" && outcome.failure.code === "unauthorized";
  return isRefused ? outcome.plan : null;
}

/**
 * Enter in a field is easily pressed in passing, so it never ends an activity of another kind.
 * @param {State} state
 * @param {Plan["mode"]} mode
 */
export function mayEnterStart({ running, starting, isSecure }, mode) {
  return (
    isSecure && [running, starting].every((activity) => !activity || activity.plan.mode === mode)
  );
}

/** @param {State} state */
export function codebooksInUse({ settings, served }) {
  const wanted = settings.codebooks ?? served?.defaultCodebooks ?? 16;
  return Math.min(wanted, served?.model.codebooks ?? wanted);
}

/**
 * @param {number} id
 * @param {Plan} plan
 * @returns {Activity}
 */
function newActivity(id, plan) {
  return {
    id,
    plan,
    step: "opening",
    seconds: 0,
    decodedShare: 0,
    download: null,
    fallback: "",
    connection: "connecting",
    lateMs: 0,
    isInterrupted: false,
    hasPublisher: true,
    self: null,
    members: [],
    copying: "",
    figures: {},
  };
}

/**
 * @param {{mode: string, name: string} | undefined} one
 * @param {{mode: string, name: string}} other
 */
export function isSamePlace(one, other) {
  return one?.mode === other.mode && one.name === other.name;
}

/**
 * Whether a link is that of a plan's call or room. A broadcast's own link is one to listen.
 * @param {Invitation} invitation
 * @param {Plan | undefined} plan
 */
function leadsTo({ mode, name }, plan) {
  return name === plan?.name && (mode === "call") === (plan.mode === "call");
}

/**
 * Other people depend on a call and on a broadcast, so no button of another kind ends one. A note
 * that is being recorded would be lost.
 * @param {Plan | undefined} old
 * @param {Plan} plan
 */
function whyNotReplace(old, plan) {
  if (old?.mode === "record") return "You are recording a note. Finish it first.";
  if (old?.mode === plan.mode) return "";
  if (old?.mode === "call") return "You are in a call. Press Leave first.";
  if (old?.mode !== "publish") return "";
  const way = plan.mode === "listen" ? ", or listen in another tab" : "";
  return `You are publishing to ${old.name}. Press Stop first${way}.`;
}

/**
 * Whether Join or Listen asks for just what is running, though that may be reconnecting.
 * @param {State} state
 * @param {Plan} plan
 */
function isThereAlready({ running }, plan) {
  if (!running || (plan.mode !== "call" && plan.mode !== "listen")) return false;
  const fields = /** @type {(keyof Plan)[]} */ (Object.keys(plan));
  return fields.every((field) => plan[field] === running.plan[field]);
}

/**
 * @param {Activity} before
 * @param {Activity} after
 * @returns {Outcome | null}
 */
function findRenaming(before, after) {
  if (before.self && after.self && before.self.name !== after.self.name) {
    return { kind: "renamed", from: null, to: after.self.name };
  }
  for (const { id, name } of after.members) {
    const from = before.members.find((member) => member.id === id)?.name;
    if (from && from !== name) return { kind: "renamed", from, to: name };
  }
  return null;
}

/** @param {State} state */
function withoutFailure(state) {
  return state.outcome?.kind === "failed" ? { ...state, outcome: null } : state;
}
