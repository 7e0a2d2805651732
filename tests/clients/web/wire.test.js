import assert from "node:assert/strict";
import { test } from "node:test";
import { describeModel } from "../../../clients/web/codec/download.js";
import { socketUrl } from "../../../clients/web/wire/address.js";
import {
  gapBefore,
  packCodes,
  packPcm,
  unpackCodes,
  unpackPcm,
} from "../../../clients/web/wire/packets.js";
import { Timeline } from "../../../clients/web/wire/timeline.js";

const bytes = (hex) => new Uint8Array(Buffer.from(hex.replaceAll(" ", ""), "hex"));

test("the protocol's own examples", () => {
  for (const [bits, hex] of [
    [10, "02 03 02 01 ff c0 00 04"],
    [11, "03 03 02 01 ff e0 00 00 80"],
    [12, "05 03 02 01 ff f0 00 00 10"],
  ]) {
    const packet = { frame: 258, codebooks: 3, codes: Uint16Array.of(2 ** bits - 1, 0, 1) };
    assert.deepEqual(packCodes(packet, bits), bytes(hex));
    assert.deepEqual(unpackCodes(bytes(hex)), packet);
  }
});

test("every shape of packet comes back, and frame numbers wrap", () => {
  for (const bits of [10, 11, 12]) {
    for (let codebooks = 1; codebooks <= 32; codebooks++) {
      for (const frames of [1, 2, 3, 125]) {
        const codes = new Uint16Array(frames * codebooks).map(
          (_, i) => (i * 733 + 1021) % 2 ** bits,
        );
        const message = packCodes({ frame: 65541, codebooks, codes }, bits);
        assert.deepEqual(unpackCodes(message), { frame: 5, codebooks, codes });
      }
    }
  }
});

test("what is not whole plain codes is refused", () => {
  for (const hex of [
    "",
    "02 01",
    "02 01 00 00",
    "02 03 00 00 ff c0 00",
    "02 00 00 00 ff",
    "02 81 00 00 ff c0",
    "06 01 00 00 ff c0",
  ]) {
    assert.throws(() => unpackCodes(bytes(hex)), { code: "bad_codes" });
  }
});

test("what would not come back as it was is not packed", () => {
  const packet = { frame: 0, codebooks: 2, codes: Uint16Array.of(0, 1024) };
  assert.throws(() => packCodes(packet, 10), { code: "bad_codes" });
  assert.throws(() => packCodes({ ...packet, codebooks: 3 }, 11), { code: "bad_codes" });
  assert.throws(() => packCodes(packet), { code: "bad_setting" });
});

test("a web page in place of model.json is a clear error, and is not kept", async (t) => {
  const put = t.mock.fn(async () => {});
  t.mock.method(globalThis, "fetch", async () => new Response("<!doctype html>"));
  globalThis.caches = { open: async () => ({ put }) };
  t.after(() => delete globalThis.caches);
  const failure = { code: "unreachable", message: /not a Tonewire server/ };
  await assert.rejects(describeModel("http://a.test"), failure);
  assert.equal(put.mock.callCount(), 0);
});

test("PCM clips, and does not wrap", () => {
  const back = unpackPcm(packPcm(Float32Array.of(0.5, -2, 2)));
  assert.deepEqual(back, Float32Array.of(0.5, -1, 32767 / 32768));
});

test("any address of a server leads to its routes", () => {
  for (const url of [
    "https://a.test/voice",
    " https://a.test/voice/#call=x",
    "wss://a.test/voice/v1/stream",
  ]) {
    assert.equal(
      socketUrl({ url, call: " cafe\u0301?" }),
      "wss://a.test/voice/v1/calls/caf%C3%A9%3F",
    );
  }
  for (const url of ["", "a.test:8765", undefined])
    assert.throws(() => socketUrl({ url }), /http:/);
  for (const room of ["", " ", "..", "a/b", "\ud800", "x".repeat(65)]) {
    assert.throws(() => socketUrl({ url: "ws://a.test", room }), { code: "bad_setting" });
  }
});

/** The frames that a decoder conceals, for packets of one frame given as [number, time in ms]. */
function concealed(arrivals) {
  const timeline = new Timeline({ frameSamples: 1280, sampleRate: 16000 });
  let due = null;
  return arrivals.map(([number, ms]) => {
    const { frame } = timeline.place({ frame: number % 65536, codebooks: 1, codes: [0] }, ms);
    const gap = gapBefore(frame, due);
    due = frame + 1;
    return gap;
  });
}

test("a gap is concealed if its time has passed, also across the wrap and after a stall", () => {
  const frames = [65530, 65531, 65534, 65540, 65640];
  assert.deepEqual(concealed(frames.map((frame) => [frame, 80 * frame])), [0, 0, 2, 5, 99]);
  const stalled = frames.map((frame, i) => [frame, 80 * (i ? 65640 : frame)]);
  assert.deepEqual(concealed(stalled), [0, 0, 2, 5, 99]);
});

test("frames numbered 0, 126, 252 and on are heard for no longer than they took to come", () => {
  const gaps = concealed(Array.from({ length: 1000 }, (_, i) => [126 * i, 80 * i]));
  assert.ok(gaps.reduce((sum, gap) => sum + gap) <= 13);
});

test("a repeat or a step back conceals nothing", () => {
  assert.deepEqual(concealed([9, 9, 3, 4].map((frame, i) => [frame, 9000 * i])), [0, 0, 0, 0]);
});
