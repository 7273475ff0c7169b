// Keeps the keyboard's place when the control that had the focus goes away.

const isShown = (node) => node?.isConnected && !node.closest("[hidden], dialog:not([open])");

export function keepFocus() {
  let focused = null;
  /** Where the focus may go instead, nearest first. */
  let nearby = [];
  addEventListener("focusin", ({ target }) => {
    const card = target.closest?.("article");
    [focused, nearby] = [target, [card, card?.nextElementSibling, card?.previousElementSibling]];
  });
  addEventListener("pointerdown", () => (focused = document.activeElement === focused ? focused : null));
  new MutationObserver(() => {
    if (!focused || isShown(focused) || ![focused, document.body].includes(document.activeElement)) return;
    const mainButtons = ["record", "jobs-choose", "freeze", "key-open"].map((id) => document.getElementById(id));
    focused = null;
    [...nearby, ...mainButtons].find(isShown)?.focus({ preventScroll: true });
  }).observe(document.body, { subtree: true, childList: true, attributeFilter: ["hidden"] });
}
