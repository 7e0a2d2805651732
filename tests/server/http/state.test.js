import assert from "node:assert/strict";
import { test } from "node:test";
import * as page from "../../../server/http/page/state.js";
import { describeMembers, describeStatus } from "../../../server/http/page/status.js";

const MODEL = { codebooks: 16 };
const plan = (mode, name = "", more = {}) => ({
  mode,
  name,
  source: mode === "listen" ? null : "microphone",
  token: "",
  displayName: "",
  ...more,
});
const start = (id, ...what) => ({ type: "start", id, plan: plan(...what) });
const update = (id, news) => ({ type: "update", id, news });
const connecting = (id) => ({ type: "connecting", id });
const accepted = (id) => ({ type: "accepted", id, model: MODEL, codebooks: 16 });
const failed = (id, code) => ({ type: "failed", id, failure: { code, message: code } });
const run = (id, ...what) => [
  start(id, ...what),
  connecting(id),
  update(id, { connection: "open" }),
  accepted(id),
];
const invite = (mode, name) => ({ type: "invite", invitation: { mode, name } });
const STOP = { type: "stop" };

const after = (...events) => events.flat().reduce(page.next, page.INITIAL);
const says = (...events) => describeStatus(after(...events)).text;
const ids = ({ running, starting }) => [running?.id, starting?.id];

test("a start says each of its steps", () => {
  const events = [start(1, "publish", "hall")];
  assert.equal(says(events), "Waiting for the microphone…");
  events.push(update(1, { step: "loading", download: { loadedBytes: 1, totalBytes: 19e6 } }));
  assert.equal(says(events), "Loading the model, 19 MB…");
  events.push(connecting(1));
  assert.equal(says(events), "Connecting…");
  events.push(accepted(1));
  assert.equal(says(events), "Publishing the microphone to hall.");
  assert.equal(says(events, STOP), "Stopped.");
});

test("no answer for an activity that was stopped or overtaken changes anything", () => {
  const late = [update(1, { lateMs: 5 }), connecting(1), accepted(1), failed(1, "busy")];
  for (const overtaking of [STOP, start(2, "listen", "hall"), invite("call", "other")]) {
    const state = after(start(1, "roundtrip"), overtaking);
    for (const event of [...late, { type: "finished", id: 1 }]) {
      assert.equal(page.next(state, event), state);
    }
  }
});

test("what runs goes on until its successor is accepted, and survives a refusal", () => {
  const both = [run(1, "listen", "hall"), start(2, "publish", "hall"), connecting(2)].flat();
  assert.deepEqual(ids(after(both)), [1, 2]);
  assert.deepEqual(ids(after(both, accepted(2))), [2, undefined]);
  assert.deepEqual(ids(after(both, failed(2, "room_taken"))), [1, undefined]);
  assert.match(says(both, failed(2, "room_taken")), /^Someone else .* What was running goes on\.$/);
  assert.deepEqual(ids(after(both, failed(1, "connection_lost"))), [undefined, 2]);
  assert.deepEqual(ids(after(both, STOP)), [undefined, undefined]);
});

test("a broadcast makes way for its own new source, but only once that has opened", () => {
  const events = [...run(1, "publish", "hall"), start(2, "publish", "hall", { source: "sample" })];
  assert.deepEqual(ids(after(events)), [1, 2]);
  assert.deepEqual(ids(after(events, connecting(2))), [undefined, 2]);
});

test("Join in the same call does nothing, unless a field has changed", () => {
  const inCall = run(1, "call", "standup");
  assert.deepEqual(ids(after(inCall, start(2, "call", "standup"))), [1, undefined]);
  const renamed = start(2, "call", "standup", { displayName: "Ann" });
  assert.deepEqual(ids(after(inCall, renamed)), [1, 2]);
});

test("a call goes on through any Join that fails, until it has handed its seat over", () => {
  const renamed = [start(2, "call", "standup", { displayName: "Ann" }), connecting(2)];
  const both = [...run(1, "call", "standup"), ...renamed];
  assert.deepEqual(ids(after(both, failed(2, "unauthorized"))), [1, undefined]);
  const handedOver = update(1, { connection: "closed" });
  assert.deepEqual(ids(after(both, handedOver, failed(2, "no_microphone"))), [
    undefined,
    undefined,
  ]);
  const lost = [...run(1, "call", "standup"), update(1, { connection: "reconnecting" })];
  assert.deepEqual(ids(after(lost, start(2, "call", "standup"))), [1, undefined]);
});

test("no button of another kind ends a call or a broadcast", () => {
  for (const mode of ["call", "publish"]) {
    for (const other of ["roundtrip", "publish", "listen", "call"].filter(
      (each) => each !== mode,
    )) {
      const events = [...run(1, mode, "hall"), start(2, other, "hall")];
      assert.deepEqual(ids(after(events)), [1, undefined]);
      assert.match(says(events), /Press (Leave|Stop) first/);
    }
  }
  assert.deepEqual(ids(after(run(1, "publish", "hall"), invite("listen", "hall"))), [1, undefined]);
});

test("a rename is said, and like an error gives way to what is running", () => {
  const people = (own, other) =>
    update(1, { self: { name: own }, members: [{ id: 3, name: other }] });
  const inCall = [...run(1, "call", "standup"), people("Ann", "Bo")];
  const expire = { type: "expire" };
  assert.equal(says(inCall), "In the call standup.");
  assert.equal(says(inCall, people("Ann (2)", "Bo")), "The others now see you as “Ann (2)”.");
  assert.equal(says(inCall, people("Ann", "Bo (2)")), "“Bo” is now “Bo (2)”.");
  assert.equal(says(inCall, people("Ann", "Bo (2)"), expire), "In the call standup.");
  assert.match(says(inCall, failed(1, "busy"), expire), /full/);
});

test("a link ends what runs, unless it leads to that very place", () => {
  const inCall = run(1, "call", "standup");
  assert.deepEqual(ids(after(inCall, invite("call", "standup"))), [1, undefined]);
  assert.equal(says(inCall, invite("call", "retro")), "Press Join to enter the call retro.");
  assert.equal(says(inCall, invite("listen", "standup")), "Press Listen to hear the room standup.");
});

test("Enter never ends an activity of another kind", () => {
  assert.ok(page.mayEnterStart(after(), "listen"));
  assert.ok(page.mayEnterStart(after(run(1, "listen", "hall")), "listen"));
  assert.ok(!page.mayEnterStart(after(run(1, "publish", "hall")), "listen"));
  assert.ok(!page.mayEnterStart(after(start(1, "publish", "hall")), "call"));
});

test("an error goes at the next action, but a refused token's waits for another", () => {
  const events = [start(1, "roundtrip"), failed(1, "busy")];
  assert.match(says(events), /full/);
  for (const action of [start(2, "roundtrip"), { type: "edit" }, { type: "set", settings: {} }]) {
    assert.doesNotMatch(says(events, action), /full/);
  }
  assert.equal(page.awaitsToken(after(events)), null);
  const refused = after(start(1, "call", "standup"), failed(1, "unauthorized"), { type: "edit" });
  assert.equal(page.awaitsToken(refused).name, "standup");
});

test("trouble on the line is said ahead of an older error, and then passes", () => {
  const events = [...run(1, "call", "standup"), start(2, "call", "retro"), failed(2, "busy")];
  assert.match(says(events, update(1, { connection: "reconnecting" })), /Reconnecting/);
  assert.match(says(events, update(1, { isInterrupted: true })), /paused the sound/);
  assert.equal(says(events, { type: "edit" }), "In the call standup.");
});

test("another model resets the slider, which never passes the model's codebooks", () => {
  const events = [{ type: "set", settings: { codebooks: 32 } }, ...run(1, "roundtrip")];
  assert.equal(page.codebooksInUse(after(events)), 16);
  assert.equal(after(events, failed(1, "wrong_model")).settings.codebooks, null);
});

test("in any order of events only the user unmutes, and what has ended stays ended", () => {
  let seed = 1;
  const pick = (choices) => {
    seed = (seed * 48271) % 2147483647;
    return choices[seed % choices.length];
  };
  let state = after({ type: "set", settings: { muted: true } });
  let lastId = 0;
  for (let step = 0; step < 20_000; step++) {
    const id = lastId - pick([0, 0, 1, 2]);
    const mode = pick(["roundtrip", "publish", "listen", "call"]);
    const event = pick([
      start(lastId + 1, mode, pick(["a", "b"])),
      ...(id === state.running?.id ? [] : [connecting(id), accepted(id)]),
      failed(id, pick(["busy", "unauthorized", "wrong_model"])),
      { type: "finished", id },
      pick([STOP, invite("call", "a"), { type: "edit" }, { type: "set", settings: { loss: 0.1 } }]),
    ]);
    const allowed = [undefined, ...ids(state), event.type === "start" ? ++lastId : undefined];
    state = page.next(state, event);
    assert.ok(state.settings.muted);
    assert.ok(ids(state).every((each) => allowed.includes(each)));
    assert.ok(describeStatus(state).text);
  }
});

test("members are told apart in words", () => {
  const member = (id, name, more) => ({ id, name, muted: false, speaking: false, ...more });
  const members = [
    member(1, "You", { speaking: true }),
    member(2, "Ann (you)", { muted: true }),
    member(3, "", { muted: true, listenOnly: true }),
    member(4, "Youssef"),
    member(5, "You-jin Kim"),
    member(6, "Ｙ\u200dou."),
  ];
  const people = describeMembers({ self: { name: "Ann", speaking: true }, members }, true);
  assert.deepEqual(
    people.map(({ name, doing }) => `${name}|${doing}`),
    [
      "Ann (you)|muted",
      "Guest 2: “You”|speaking",
      "Guest 3: “Ann (you)”|muted",
      "Guest 4|listening",
      "Youssef|",
      "You-jin Kim|",
      "Guest 7: “Ｙ\u200dou.”|",
    ],
  );
});

test("nothing that is pressed loses a note that is being recorded", () => {
  const recording = run(1, "record");
  for (const mode of ["record", "open", "call", "roundtrip"]) {
    assert.deepEqual(ids(after(recording, start(2, mode))), [1, undefined]);
  }
  for (const ending of [STOP, invite("call", "other")]) {
    assert.equal(says(recording, ending), "Finishing the note…");
    const state = after(recording, ending, { type: "noted", id: 1, note: "note" });
    assert.deepEqual([state.note, state.running], ["note", null]);
  }
});
