// The gaps between the panes, which are dragged or moved with the arrow keys.

export function startSplitters() {
  for (const splitter of document.querySelectorAll("hr")) {
    const [before, after] = [splitter.previousElementSibling, splitter.nextElementSibling];
    if (!(before instanceof HTMLElement && after instanceof HTMLElement)) continue;
    const isUpright = splitter.ariaOrientation === "vertical";
    const share = (/** @type {number} */ wanted) => {
      const percent = Math.min(Math.max(wanted, 15), 85);
      [before.style.flexGrow, after.style.flexGrow] = [String(percent), String(100 - percent)];
      splitter.ariaValueNow = String(percent);
    };
    share(Number(splitter.ariaValueNow));
    splitter.onpointerdown = (event) => splitter.setPointerCapture(event.pointerId);
    splitter.onpointermove = ({ pointerId, clientX, clientY }) => {
      const box = splitter.hasPointerCapture(pointerId) && splitter.parentElement?.getBoundingClientRect();
      if (box) share(100 * (isUpright ? (clientX - box.left) / box.width : (clientY - box.top) / box.height));
    };
    splitter.onkeydown = ({ key }) => {
      const by = { ArrowLeft: -5, ArrowUp: -5, ArrowRight: 5, ArrowDown: 5 }[key] ?? 0;
      share(Number(splitter.ariaValueNow) + by);
    };
  }
}
