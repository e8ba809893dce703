// @ts-check
// Progressive enhancement: every page works without this script.

const REFRESH_INTERVAL_MS = 5000;

/** Reloads the `#live` element, and preserves the keyboard focus. */
async function refreshLiveContent() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(2 * REFRESH_INTERVAL_MS) });
  if (response.redirected) {
    // The session has ended, so the response is the sign-in page.
    location.assign(response.url);
    return;
  }
  const newContent = new DOMParser().parseFromString(await response.text(), "text/html").getElementById("live");
  if (!newContent) throw new Error(`the response with status ${response.status} has no #live element`);
  const focusedId = document.activeElement?.id;
  document.getElementById("live")?.replaceWith(newContent);
  if (focusedId) document.getElementById(focusedId)?.focus({ preventScroll: true });
}

/** @param {HTMLElement} warning Shown while the last refresh has failed. */
async function refreshPeriodically(warning) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_INTERVAL_MS));
    if (!document.hidden) warning.hidden = await refreshLiveContent().then(() => true, () => false);
  }
}

const staleWarning = document.getElementById("stale-warning");
if (staleWarning) refreshPeriodically(staleWarning);

const selectAll = document.getElementById("select-all");
if (selectAll instanceof HTMLInputElement) {
  selectAll.hidden = false;
  selectAll.addEventListener("change", () => {
    for (const checkbox of document.querySelectorAll("input")) {
      if (checkbox.name === "id") checkbox.checked = selectAll.checked;
    }
  });
}

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !document.activeElement?.matches("input, textarea, select")) {
    event.preventDefault();
    document.getElementById("search")?.focus();
  }
});
