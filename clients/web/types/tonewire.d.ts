export { startAudio } from "./audio/context.js";
export { openFile, openMicrophone, Source } from "./audio/sources.js";
export { Call, joinCall } from "./call.js";
export { Codec, Decoder, Encoder, loadCodec } from "./codec/codec.js";
export { Coder, loadCoder } from "./codec/coder.js";
export { describeModel, keepDecoder } from "./codec/download.js";
export { loadPrior, Prior } from "./codec/prior.js";
export { TonewireError } from "./errors.js";
export { Session } from "./session.js";
export { readTwr, TwrFile, writeTwr } from "./twr/file.js";
export { checkName } from "./wire/address.js";
export { codeBitrate } from "./wire/model.js";
export { packCodes, unpackCodes } from "./wire/packets.js";
export { Stream } from "./wire/stream.js";
export type CallOptions = import("./call.js").CallOptions;
export type Member = import("./call.js").Member;
export type Stats = import("./live.js").Stats;
export type SessionOptions = import("./session.js").SessionOptions;
export type Model = import("./wire/model.js").Model;
export type Packet = import("./wire/packets.js").Packet;
export type State = import("./wire/stream.js").State;
export type StreamOptions = import("./wire/stream.js").StreamOptions;
/** @typedef {import("./call.js").CallOptions} CallOptions */
/** @typedef {import("./call.js").Member} Member */
/** @typedef {import("./live.js").Stats} Stats */
/** @typedef {import("./session.js").SessionOptions} SessionOptions */
/** @typedef {import("./wire/model.js").Model} Model */
/** @typedef {import("./wire/packets.js").Packet} Packet */
/** @typedef {import("./wire/stream.js").State} State */
/** @typedef {import("./wire/stream.js").StreamOptions} StreamOptions */
