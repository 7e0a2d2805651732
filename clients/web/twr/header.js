// The header of a .twr file. docs/file-format.md specifies it.

import { TonewireError } from "../errors.js";
import { ByteReader, ByteWriter, damaged } from "./bytes.js";

/** @import { Model } from "../wire/model.js" */

/**
 * What a file says of the model that made it.
 * @typedef {Pick<Model, "name" | "fingerprint" | "sampleRate" | "frameSamples" | "delaySamples" | "codeBits">} StoredModel
 */

/**
 * @typedef {object} Header
 * @property {StoredModel} model
 * @property {string | null} prior The fingerprint of the prior that coded the blocks.
 * @property {number} codebooks Codes in each frame.
 * @property {number} sampleRate The recording's, as is `channels`.
 * @property {number} channels
 * @property {[name: string, text: string][]} tags
 */

const MAGIC = [0x89, 0x54, 0x57, 0x52];
const NEWEST_VERSION = 3;
const MAX_NAME_BYTES = 64;
const MAX_FIELDS_BYTES = 1 << 20;
const NO_PRIOR = "0000000000000000";

// Version 3 gives these by their place, from 1. The lists only ever grow.
/** @type {StoredModel[]} */
const LISTED_MODELS = [
  {
    name: "mini",
    fingerprint: "1adf3bb158e5ec4b",
    sampleRate: 16_000,
    frameSamples: 1280,
    delaySamples: 352,
    codeBits: 10,
  },
  {
    name: "kyutai/mimi",
    fingerprint: "d8f467282a30a757",
    sampleRate: 24_000,
    frameSamples: 1920,
    delaySamples: 0,
    codeBits: 11,
  },
];
const LISTED_PRIORS = [null, "d8ea649877b23165", "a87ac646960b4020", "26d7b0ef5b0bdb36"];

const utf8 = new TextEncoder();

/**
 * The first version of the format that can hold a header. It is the one written.
 * @param {Header} header
 */
export function oldestVersion({ model, codebooks, tags }) {
  if (tags.length || model.codeBits > 11) return 3;
  return model.codeBits === 10 && codebooks <= 16 ? 1 : 2;
}

/**
 * How many frames a recording of `samples` is coded in.
 * @param {Header} header
 * @param {number} samples
 */
export function framesFor({ model, sampleRate }, samples) {
  const resampled = Math.ceil((samples * model.sampleRate) / sampleRate);
  return samples && Math.ceil((resampled + model.delaySamples) / model.frameSamples);
}

/**
 * @param {StoredModel} one
 * @param {StoredModel} other
 */
export function hasSameCodes(one, other) {
  /** @type {(keyof StoredModel)[]} */
  const fields = ["fingerprint", "sampleRate", "frameSamples", "delaySamples", "codeBits"];
  return fields.every((field) => one[field] === other[field]);
}

/**
 * Returns the header's CRC.
 * @param {ByteWriter} out
 * @param {Header} header
 * @param {number} [samples] Only for a short file.
 */
export function writeHeader(out, header, samples) {
  const { model } = header;
  const room = new Uint8Array(MAX_NAME_BYTES);
  const name = room.subarray(0, utf8.encodeInto(model.name, room).written);
  const version = samples === undefined ? oldestVersion(header) : 3;
  out.put([...MAGIC, version]);
  if (version === 3) {
    out.sized(version3Fields(header, name, samples));
  } else {
    out.integers(1, header.codebooks);
    out.integers(2, header.channels);
    out.integers(4, header.sampleRate, model.sampleRate, model.frameSamples, model.delaySamples);
    out.fingerprint(model.fingerprint);
    out.fingerprint(header.prior ?? NO_PRIOR);
    if (version === 2) out.integers(1, model.codeBits);
    out.sized(name);
  }
  return out.seal();
}

/**
 * @param {Header} header
 * @param {Uint8Array} name
 * @param {number} [samples]
 */
function version3Fields({ model, prior, codebooks, channels, sampleRate, tags }, name, samples) {
  const out = new ByteWriter();
  const modelPlace =
    1 + LISTED_MODELS.findIndex((each) => each.name === model.name && hasSameCodes(each, model));
  out.numbers(modelPlace);
  if (!modelPlace) {
    out.numbers(model.sampleRate, model.frameSamples, model.delaySamples, model.codeBits);
    out.fingerprint(model.fingerprint);
    out.sized(name);
  }
  const priorPlace = 1 + LISTED_PRIORS.indexOf(prior);
  out.numbers(priorPlace);
  if (prior && !priorPlace) out.fingerprint(prior);
  out.numbers(codebooks, channels, sampleRate, samples === undefined ? 0 : samples + 1);
  for (const text of tags.flat()) out.sized(utf8.encode(text));
  if (out.bytes.length > MAX_FIELDS_BYTES) {
    throw new TonewireError("bad_setting", "The tags take more than 1 MiB.");
  }
  return out.bytes;
}

/**
 * @param {ByteReader} file At its start.
 * @returns {{version: number, header: Header, checksum: number, samples?: number}} Only a short
 *   file gives its `samples` here.
 */
export function readHeader(file) {
  if (file.isAtEnd) throw new TonewireError("bad_file", "The file is empty.");
  if (!MAGIC.every((byte) => file.integer(1) === byte)) {
    throw new TonewireError("bad_file", "The file is not a .twr file.");
  }
  const version = file.integer(1);
  if (version > NEWEST_VERSION) throw tooNew();
  const fields = version === 3 ? file.take(file.number()) : null;
  const older = fields ? null : readVersions1And2(file, version);
  const checksum = file.checksum("its header");
  const start = older ?? readVersion3(new ByteReader(/** @type {Uint8Array} */ (fields)));
  const { model, codebooks, channels, sampleRate } = start.header;
  const ranges = [
    [version, oldestVersion(start.header), NEWEST_VERSION],
    [fields?.length ?? 0, 0, MAX_FIELDS_BYTES],
    [codebooks, 1, 32],
    [channels, 1, 1024],
    [sampleRate, 1000, 384_000],
    [model.sampleRate, 1000, 384_000],
    [model.codeBits, 1, 15],
    [model.frameSamples, 1, Infinity],
  ];
  if (ranges.some(([value, low, high]) => value < low || value > high)) {
    throw damaged("its header holds an impossible value");
  }
  return { ...start, version, checksum };
}

/**
 * @param {ByteReader} file
 * @param {number} version
 * @returns {{header: Header}}
 */
function readVersions1And2(file, version) {
  const [codebooks, channels, sampleRate, modelRate, frameSamples, delaySamples] = [
    1, 2, 4, 4, 4, 4,
  ].map((size) => file.integer(size));
  const fingerprint = file.fingerprint();
  const stated = file.fingerprint();
  const prior = stated === NO_PRIOR ? null : stated;
  const codeBits = version === 2 ? file.integer(1) : 10;
  const name = file.text(file.integer(1));
  const model = { name, fingerprint, sampleRate: modelRate, frameSamples, delaySamples, codeBits };
  return { header: { model, prior, codebooks, sampleRate, channels, tags: [] } };
}

/**
 * @param {ByteReader} fields
 * @returns {{header: Header, samples?: number}}
 */
function readVersion3(fields) {
  const fourNumbers = () => Array.from({ length: 4 }, () => fields.number());
  const model = readListed(fields, LISTED_MODELS, () => {
    const [sampleRate, frameSamples, delaySamples, codeBits] = fourNumbers();
    const fingerprint = fields.fingerprint();
    return { name: fields.text(), fingerprint, sampleRate, frameSamples, delaySamples, codeBits };
  });
  const prior = readListed(fields, LISTED_PRIORS, () => fields.fingerprint());
  const [codebooks, channels, sampleRate, length] = fourNumbers();
  /** @type {Header} */
  const header = { model: { ...model }, prior, codebooks, sampleRate, channels, tags: [] };
  while (!fields.isAtEnd) header.tags.push([fields.text(), fields.text()]);
  return { header, samples: length ? length - 1 : undefined };
}

/**
 * @template T
 * @param {ByteReader} fields
 * @param {T[]} listed
 * @param {() => T} readUnlisted
 */
function readListed(fields, listed, readUnlisted) {
  const place = fields.number();
  if (place > listed.length) throw tooNew();
  return place ? listed[place - 1] : readUnlisted();
}

function tooNew() {
  return new TonewireError("bad_file", "The file needs a newer Tonewire than this one.");
}
