// Replaces the page's content with the scheduler's latest, unless the tab is hidden or text is selected.
async function refresh() {
  if (!document.hidden && getSelection().isCollapsed) {
    let fresh = null;
    try {
      const reply = await fetch(location.href, { signal: AbortSignal.timeout(10000) });
      fresh = new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("main");
    } catch {
      // The notice below says so.
    }
    const main = document.querySelector("main");
    if (fresh && fresh.innerHTML !== main.innerHTML) main.replaceWith(fresh);
    document.getElementById("stale").hidden = Boolean(fresh);
  }
  setTimeout(refresh, 2000);
}
setTimeout(refresh, 2000);
