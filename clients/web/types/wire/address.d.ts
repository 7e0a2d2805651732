/**
 * The HTTP address of `route` on a server, which may be mounted under a prefix.
 * @param {string | URL} server Its page's address, or a websocket's. It may be relative.
 * @param {string} route
 */
export declare function httpUrl(server: string | URL, route: string): URL;
/**
 * The websocket of a plain stream, or of the room or the call that is named.
 * @param {{url: string | URL, room?: string, call?: string}} where
 */
export declare function socketUrl({ url, room, call }: {
    url: string | URL;
    room?: string;
    call?: string;
}): string;
/**
 * Returns the one spelling of a room's or a call's name, by which a proxy picks its replica.
 * Throws `bad_setting` for a name that cannot be a path's last part.
 * @param {string} name
 */
export declare function checkName(name: string): string;
