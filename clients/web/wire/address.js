// Where a server's routes are, given any one address of it.

import { TonewireError } from "../errors.js";

const MAX_NAME_CHARACTERS = 64;
const SOCKET_ROUTE = /\/v1\/(stream|rooms\/[^/]*|calls\/[^/]*)$/;

/**
 * The HTTP address of `route` on a server, which may be mounted under a prefix.
 * @param {string | URL} server Its page's address, or a websocket's. It may be relative.
 * @param {string} route
 */
export function httpUrl(server, route) {
  let url;
  try {
    url = new URL(String(server).trim().replace(/^ws/i, "http"), globalThis.location?.href);
  } catch {
    url = null;
  }
  if (!server || (url?.protocol !== "http:" && url?.protocol !== "https:")) {
    const rule = "The server's address must be like http://HOST:PORT";
    throw new TonewireError("bad_setting", `${rule}, not "${server}".`);
  }
  url.pathname = url.pathname.replace(SOCKET_ROUTE, "").replace(/\/?$/, "/");
  return new URL(route, url);
}

/**
 * The websocket of a plain stream, or of the room or the call that is named.
 * @param {{url: string | URL, room?: string, call?: string}} where
 */
export function socketUrl({ url, room, call }) {
  let route = "v1/stream";
  if (room !== undefined) route = `v1/rooms/${encodeURIComponent(checkName(room))}`;
  if (call !== undefined) route = `v1/calls/${encodeURIComponent(checkName(call))}`;
  return httpUrl(url, route).href.replace(/^http/, "ws");
}

/**
 * Returns the one spelling of a room's or a call's name, by which a proxy picks its replica.
 * Throws `bad_setting` for a name that cannot be a path's last part.
 * @param {string} name
 */
export function checkName(name) {
  const spelling = typeof name === "string" ? name.normalize("NFC").trim() : "";
  const isTooLong = [...spelling].length > MAX_NAME_CHARACTERS;
  if (isTooLong || /^\.{0,2}$|[/\p{Cc}\p{Cs}]/u.test(spelling)) {
    const rule = `1 to ${MAX_NAME_CHARACTERS} printable characters, with no slash, and not . or ..`;
    throw new TonewireError("bad_setting", `The name of a room or a call must be ${rule}`);
  }
  return spelling;
}
