// Keeps a page current: it fetches the same address again, and changes only what differs.
// Everything else works without this file.

const PAUSE = 2000;
const PATIENCE = 15000;
const main = document.querySelector("main");
let isFollowing = new URL(location).searchParams.get("follow") !== "0";
let shownAt = new Date();

function isSame(ours, theirs) {
  return ours.nodeName === theirs.nodeName && ours.id === theirs.id;
}

function isInUse(row) {
  return row.contains(document.activeElement) || row.querySelector?.("details[open]");
}

function update(ours, theirs) {
  if (ours.nodeType !== Node.ELEMENT_NODE) {
    if (ours.nodeValue !== theirs.nodeValue) ours.nodeValue = theirs.nodeValue;
    return;
  }
  if (ours.hasAttribute("data-own") || ours.isEqualNode(theirs)) return;
  for (const name of new Set([...ours.getAttributeNames(), ...theirs.getAttributeNames()])) {
    const value = theirs.getAttribute(name);
    if (name === "open" || value === ours.getAttribute(name)) continue;
    if (value === null) ours.removeAttribute(name);
    else ours.setAttribute(name, value);
  }
  updateChildren(ours, theirs);
}

// Nodes that stay are not moved if that can be helped, since a move loses focus and selection.
function updateChildren(ours, theirs) {
  const unused = new Set(ours.childNodes);
  const pairs = [...theirs.childNodes].map((wanted) => {
    for (const node of unused) {
      if (isSame(node, wanted)) {
        unused.delete(node);
        return [node, wanted];
      }
    }
    return [null, wanted];
  });
  for (const node of unused) {
    if (!(ours.hasAttribute("data-keeps-open-rows") && isInUse(node))) node.remove();
  }
  let place = ours.firstChild;
  for (const [node, wanted] of pairs) {
    if (node && node.nodeType === Node.ELEMENT_NODE) {
      // Text between elements gives way, so that the element can stay where it is.
      while (place !== node && place.nodeType === Node.TEXT_NODE) {
        const text = place;
        place = place.nextSibling;
        text.remove();
      }
    }
    if (node && node === place) place = place.nextSibling;
    else ours.insertBefore(node ?? wanted, place);
    if (node) update(node, wanted);
  }
}

function showLoss(cause) {
  const lost = document.getElementById("lost");
  const text = cause ? `${cause} This page is from ${shownAt.toISOString().slice(11, 19)} UTC, and is out of date.` : "";
  if (lost.textContent !== text) lost.textContent = text;
  lost.hidden = !cause;
  document.body.classList.toggle("outdated", Boolean(cause));
}

function showButton() {
  const button = document.getElementById("follow");
  const label = isFollowing ? "Stop following" : "Follow";
  if (!button || button.textContent === label) return;
  button.hidden = false;
  button.textContent = label;
  button.classList.toggle("following", isFollowing);
}

async function refresh() {
  let response, page;
  try {
    response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE) });
    page = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    return showLoss("The console does not answer.");
  }
  if (response.status === 401) return showLoss("The console was started again: open its new link.");
  if (!page.getElementById("side")) return showLoss(`The console answers with status ${response.status}.`);
  if (!isFollowing) return;
  const focused = document.activeElement;
  document.title = page.title;
  for (const id of ["side", "content"]) update(document.getElementById(id), page.getElementById(id));
  if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
  shownAt = new Date();
  showLoss("");
  showButton();
}

// Returns sooner when the reader comes back to the tab, or starts to follow.
let wake = () => {};
function pause(milliseconds) {
  return new Promise((resolve) => {
    wake = resolve;
    setTimeout(resolve, milliseconds);
  });
}

document.addEventListener("visibilitychange", () => wake());
document.addEventListener("click", (event) => {
  if (event.target.id !== "follow") return;
  isFollowing = !isFollowing;
  const address = new URL(location);
  if (isFollowing) address.searchParams.delete("follow");
  else address.searchParams.set("follow", "0");
  history.replaceState(null, "", address);
  showButton();
  wake();
});

showButton();
let took = 0;
for (;;) {
  // A page that is slow to make is asked for less often.
  await pause(Math.max(PAUSE, 4 * Math.min(took, 2000)));
  if (isFollowing && !document.hidden && main.hasAttribute("data-live")) {
    const start = performance.now();
    await refresh();
    took = performance.now() - start;
  }
}
