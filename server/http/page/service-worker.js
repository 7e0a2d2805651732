// Keeps a copy of the page for when the server is out of reach.
//
// The page itself always comes from the server if that answers. Its modules lie in a folder that is
// named by their contents, so a kept one is never stale, and two releases never mix. Nothing else is
// touched: no model, no request with a token, and no route of an app that shares the address.

// TypeScript has no library for this scope that it can load beside the DOM's.
const scope = /** @type {any} */ (globalThis);

/** @type {{folder: string, files: string[]}} server/http/static.py puts it before this script. */
const { folder, files } = scope.RELEASE;
const PAGE = new URL(".", location.href).href;
const CACHE_PREFIX = `tonewire-page ${PAGE} `;
const CACHE = CACHE_PREFIX + folder;
const RELEASED_FILE = /^release-[0-9a-f]{16}\//;
const PATIENCE_MS = 5000;
const GATEWAY_FAILURES = [502, 503, 504];

scope.addEventListener("install", (/** @type {any} */ event) => event.waitUntil(install()));
scope.addEventListener("activate", (/** @type {any} */ event) => event.waitUntil(activate()));
scope.addEventListener("fetch", (/** @type {any} */ event) => {
  const { request } = event;
  const path = request.url.slice(PAGE.length).split(/[?#]/)[0];
  if (request.method !== "GET" || !request.url.startsWith(PAGE)) return;
  if (request.mode === "navigate" && !path) event.respondWith(freshestPage(request));
  else if (RELEASED_FILE.test(path)) event.respondWith(keptOrFetched(request));
});

async function install() {
  // A redirect would lead to some app's login, which is not to be kept in a module's place.
  const requests = files.map((file) => new Request(folder + file, { redirect: "error" }));
  await (await caches.open(CACHE)).addAll(requests);
  await scope.skipWaiting();
}

/** The last release stays too, for tabs that still run it. */
async function activate() {
  const others = (await caches.keys()).filter(
    (key) => key.startsWith(CACHE_PREFIX) && key !== CACHE,
  );
  await Promise.all(others.slice(0, -1).map((key) => caches.delete(key)));
  await scope.clients.claim();
}

/** @param {Request} request */
async function freshestPage(request) {
  const kept = await caches.match(folder, { cacheName: CACHE, ignoreVary: true });
  if (!kept) return fetch(request);
  const fresh = fetch(request).then(
    (response) => (GATEWAY_FAILURES.includes(response.status) ? kept : response),
    () => kept,
  );
  return Promise.race([fresh, new Promise((resolve) => setTimeout(resolve, PATIENCE_MS, kept))]);
}

/** @param {Request} request */
async function keptOrFetched(request) {
  return (await caches.match(request, { ignoreVary: true })) ?? fetch(request);
}
