// Makes the Note panel show a state.

import { control, element, show } from "./draw.js";
import { shownActivity } from "./state.js";

/** @import { Note, State } from "./state.js" */

const CHAPTER = /^CHAPTER\d+$/;
const MAX_TAGS = 1000;

const notePlayer = /** @type {HTMLAudioElement} */ (document.getElementById("note-sound"));

/**
 * @param {State} state
 * @param {State} before The last that was drawn.
 */
export function drawNote(state, before) {
  const { note, running, offline, outcome } = state;
  const isRecording = running?.plan.mode === "record";
  show(element("record"), isRecording ? "Finish the note" : "Record a note");
  control("record").disabled = !state.isSecure;
  control("open").disabled = false;
  element("note").hidden = !note || isRecording;
  if (state.starting && state.starting.id !== before.starting?.id) notePlayer.pause();
  if (note && note !== before.note) {
    present(note);
    // A browser that will not play unasked leaves that to the player's own button.
    if (outcome?.kind === "finished" && outcome.plan.mode === "open") {
      notePlayer.play().catch(() => {});
    }
  }

  const size = `${Math.ceil(offline.bytes / 1e6)} MB`;
  const percent = Math.floor((100 * (offline.loaded ?? 0)) / offline.bytes);
  const news = {
    unknown: "",
    offered: "",
    loading: `Keeping the decoder for offline use: ${percent}% of ${size}.`,
    kept: "This page now plays notes offline too.",
  };
  show(element("offline"), news[offline.step]);
  show(element("keep"), `Keep for offline use (${size})`);
  element("keep").hidden = offline.step !== "offered" || Boolean(shownActivity(state));
}

/** @param {Note} note */
function present({ file, sound, seconds, tags }) {
  const save = /** @type {HTMLAnchorElement} */ (element("save"));
  URL.revokeObjectURL(save.href);
  URL.revokeObjectURL(notePlayer.src);
  Object.assign(save, { href: URL.createObjectURL(file), download: file.name });
  notePlayer.src = URL.createObjectURL(sound);
  show(element("note-name"), file.name);
  show(element("note-size"), `${seconds.toFixed(1)} s in ${file.size.toLocaleString("en")} bytes`);
  element("tags").replaceChildren(...describeTags(tags).slice(0, MAX_TAGS).map(newTag));
  element("note").scrollIntoView({ block: "nearest" });
}

/**
 * A chapter is two tags, as in a Vorbis comment: its start, and its name. They share a line here.
 * @param {Note["tags"]} tags
 */
function describeTags(tags) {
  const texts = new Map(tags);
  return tags
    .filter(([name]) => !(name.endsWith("NAME") && CHAPTER.test(name.slice(0, -4))))
    .map(([name, text]) =>
      CHAPTER.test(name) ? [text.split(".")[0], texts.get(`${name}NAME`) ?? ""] : [name, text],
    );
}

/** @param {string[]} tag */
function newTag(tag) {
  const item = document.createElement("li");
  for (const text of tag) show(item.appendChild(document.createElement("bdi")), text);
  return item;
}
