const DOUBLE_TAP_MS = 350;
const DOUBLE_TAP_PX = 24;

/** Drops the second click of a double tap if the first one has put a different control under the finger. */
export function preventTapThrough(): void {
  let previous = { timeStamp: -Infinity, clientX: 0, clientY: 0, control: null as Element | null };
  const onClick = (event: MouseEvent): void => {
    if (!event.detail) return; // from the keyboard or a script
    const { timeStamp, clientX, clientY } = event;
    const control = (event.target as Element).closest("a, button, label, summary, dialog");
    const distance = Math.hypot(clientX - previous.clientX, clientY - previous.clientY);
    if (timeStamp - previous.timeStamp < DOUBLE_TAP_MS && distance < DOUBLE_TAP_PX && control !== previous.control) {
      event.preventDefault();
      event.stopPropagation();
    } else previous = { timeStamp, clientX, clientY, control };
  };
  addEventListener("click", onClick, { capture: true });
}
