// A press can change the layout, and so put another control under the finger.

const DOUBLE_TAP_MS = 500;
const DOUBLE_TAP_PIXELS = 24;

/** Drops the second half of a double tap, unless it lands where the first did. */
export function ignoreStrayTaps() {
  /** @type {MouseEvent | null} */
  let first = null;

  /** @param {MouseEvent} tap */
  function judge(tap) {
    if (!tap.detail) return; // the keyboard, or a script
    const isStray =
      first?.target instanceof HTMLButtonElement &&
      first.target !== tap.target &&
      tap.timeStamp - first.timeStamp < DOUBLE_TAP_MS &&
      Math.hypot(tap.clientX - first.clientX, tap.clientY - first.clientY) < DOUBLE_TAP_PIXELS;
    if (isStray) {
      tap.preventDefault();
      tap.stopPropagation();
    } else {
      first = tap;
    }
  }
  addEventListener("click", judge, { capture: true });
}
