// What a browser's call does about thin lines, silence and stalls, on a simulated clock.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { Backlog, StallWatch } from "../../../clients/web/call/lateness.js";
import { Line } from "../../../clients/web/call/line.js";
import { Voice } from "../../../clients/web/call/voice.js";
import { Emitter } from "../../../clients/web/emitter.js";
import { Timeline } from "../../../clients/web/wire/timeline.js";

const TRACES = new URL("../../golden/call-traces.json", import.meta.url);
const { plans, timelines } = JSON.parse(readFileSync(TRACES, "utf8"));
const MODEL = { frameSamples: 1280, sampleRate: 16000 };

/** The queue, in ms, and the bundle at each second, on a line whose kbit/s `rateAt` gives. */
function follow(line, seconds, rateAt) {
  const seen = [];
  let queueMs = 0;
  let echo = { askedAt: -Infinity, dueAt: null, lastMs: null };
  for (let now = 0; now < 1000 * seconds; now += 100) {
    const offered = line.isFull ? 0 : line.plan.kbit;
    queueMs = Math.max(queueMs + 100 * (offered / rateAt(now / 1000) - 1), 0);
    if (echo.dueAt !== null && now >= echo.dueAt) {
      echo = { ...echo, dueAt: null, lastMs: echo.dueAt - echo.askedAt };
    }
    if (echo.dueAt === null && now - echo.askedAt >= 2000) {
      echo = { ...echo, askedAt: now, dueAt: now + 200 + 2 * queueMs };
    }
    const waitedMs = echo.dueAt === null ? 0 : now - echo.askedAt;
    line.observe({ lastMs: echo.lastMs, waitedMs }, now);
    if (now % 1000 === 0) seen.push({ queueMs, bundle: line.plan.bundle });
  }
  return seen;
}

test("a wide line keeps a frame a message", () => {
  assert.ok(follow(new Line(plans), 60, () => 100).every(({ bundle }) => bundle === 1));
});

for (const kbit of [12, 8, 4]) {
  test(`on a line that turns to ${kbit} kbit/s, delay does not pile up`, () => {
    const seen = follow(new Line(plans), 300, (second) => (second < 10 ? 100 : kbit)).slice(30);
    const queues = seen.map(({ queueMs }) => queueMs).sort((a, b) => a - b);
    assert.ok(queues[Math.floor(0.75 * queues.length)] < 300);
    assert.ok(queues.at(-1) < 2000);
  });
}

test("a line that is told has no queue, and one that recovers gets its delay back", () => {
  assert.ok(follow(new Line(plans, 4), 100, () => 4).every(({ queueMs }) => queueMs === 0));
  assert.equal(follow(new Line(plans), 70, (second) => (second < 10 ? 4 : 100)).at(-1).bundle, 1);
});

/** Says `levels`, one for each frame, to an encoder whose codes count the frames. */
function sent(levels, line, drop = () => {}) {
  const messages = [];
  let samples = 0;
  let seed = 1;
  const random = () => {
    seed = (seed * 16807) % 2147483647;
    return seed / 2 ** 30 - 1;
  };
  const encoder = Object.assign(new Emitter(), {
    sendAudio(chunk) {
      samples += chunk.length;
      if (samples % 1280) return;
      encoder.emit("codes", { codebooks: 16, codes: new Uint16Array(16).fill(samples / 1280) });
    },
    flush: () => encoder.emit("flushed", {}),
  });
  const stream = {
    sendCodes: ({ codes, codebooks }) => messages.push(`${codes.length / codebooks}x${codebooks}`),
  };
  const voice = new Voice(encoder, stream, MODEL, line, drop);
  encoder.on("flushed", () => messages.push("pause"));
  for (const level of levels) {
    const hiss = () => new Float32Array(320).map(() => level * random());
    for (let quarter = 0; quarter < 4; quarter++) voice.say(hiss());
  }
  return messages;
}

test("speech goes in bundles, and silence does not go, but to an agent", () => {
  const levels = [...Array(6).fill(0.5), ...Array(50).fill(0), ...Array(5).fill(0.5)];
  assert.deepEqual(sent(levels, new Line(plans, 5)), [
    "5x10",
    "5x10",
    "5x10",
    "2x10",
    "pause",
    "5x10",
  ]);
  assert.deepEqual(sent(levels, null), Array(61).fill("1x16"));
});

test("steady noise does not go, but for the three frames before speech", () => {
  const messages = sent([...Array(50).fill(0.03), 0.5], new Line(plans));
  assert.deepEqual(messages.slice(11), ["pause", ...Array(4).fill("1x16")]);
});

test("a full line drops live speech, and none of a file", () => {
  const line = { plan: new Line(plans).plan, isFull: true };
  const dropped = [];
  assert.equal(sent(Array(5).fill(0.5), line, (samples) => dropped.push(samples)).length, 0);
  assert.deepEqual(dropped, Array(5).fill(1280));
  assert.equal(sent(Array(5).fill(0.5), line, null).length, 5);
});

test("an encoder that is behind is spared live speech, and none of a file", (t) => {
  let now = 0;
  t.mock.method(performance, "now", () => now);
  function framesGiven(drop) {
    let frames = 0;
    const encoder = Object.assign(new Emitter(), { sendAudio: () => frames++ });
    const voice = new Voice(encoder, {}, MODEL, null, drop);
    for (now = 0; now < 30 * 80; now += 80) voice.say(new Float32Array(1280));
    return frames;
  }
  let dropped = 0;
  const given = framesGiven((samples) => (dropped += samples / 1280));
  assert.deepEqual([given < 30, given + dropped], [true, 30]);
  assert.equal(framesGiven(null), 30);
});

test("only what waited out a stall is stale", () => {
  const watch = new StallWatch();
  const stale = [5000, 5900, 6900, 20_000, 20_100, 20_300].map((now) => watch.isStale(now));
  assert.deepEqual(stale, [false, false, false, true, true, false]);
});

test("a coder at half speed stays within two seconds, and a burst is let through", () => {
  const backlog = new Backlog(16000);
  let waiting = 0;
  for (let now = 0; now < 60_000; now += 80) {
    if (backlog.admits(1280, now)) waiting += 1280;
    backlog.done(Math.min(640, waiting), now);
    waiting = Math.max(waiting - 640, 0);
    assert.ok(waiting <= 2 * 16000);
  }
  const fresh = new Backlog(16000);
  assert.ok(Array.from({ length: 120 }, (_, ms) => fresh.admits(1280, 10_000 + ms)).every(Boolean));
});

test("a call's hearer closes long gaps, and conceals short ones", () => {
  const timeline = new Timeline(MODEL, 7);
  const place = (frame) =>
    timeline.place({ frame, codebooks: 1, codes: new Uint16Array(1) }, 80 * frame).frame;
  assert.deepEqual([0, 126, 252, 255].map(place), [0, 1, 2, 5]);
});

for (const [name, { longestGap, packets }] of Object.entries(timelines)) {
  test(`the timeline answers the trace "${name}"`, () => {
    const timeline = new Timeline(MODEL, longestGap);
    let next = 0;
    for (const [ms, frame, count, gap] of packets) {
      const placed = timeline.place({ frame, codebooks: 1, codes: new Uint16Array(count) }, ms);
      assert.equal(placed.frame, (next + gap) % 65536);
      next = placed.frame + count;
    }
  });
}
