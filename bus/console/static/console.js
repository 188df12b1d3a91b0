// Keeps a page current: it fetches the same address again, and changes only what differs.
// Everything else works without this file.

const PAUSE = 2000;
const PATIENCE = 15000;
const NOTICE_LASTS = 6000;
const WANTED_FOR = 600000;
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

// New rows go above the one that is being read. A short page is made long enough to scroll by as much.
function holdInPlace(row, top) {
  const page = document.documentElement;
  if (!row?.isConnected) return page.style.removeProperty("min-height");
  const wanted = scrollY + row.getBoundingClientRect().top - top;
  page.style.minHeight = `${wanted + innerHeight}px`;
  scrollTo(scrollX, wanted);
}

// The first part of the path is left out, since each start of the console has another.
function rememberPage() {
  const page = location.pathname.replace(/^\/[0-9a-f]{24}/, "") + location.search + location.hash;
  if (!new URL(location).searchParams.has("token")) localStorage.wanted = JSON.stringify({ page, at: Date.now() });
}

// The link leads to the overview. Whoever came for another page first goes on to that one.
function returnToPage() {
  const { page, at } = JSON.parse(localStorage.wanted ?? "{}");
  const root = document.querySelector(".brand").pathname;
  localStorage.removeItem("wanted");
  if (Date.now() - at < WANTED_FOR && location.pathname === root && page.length > 1) location.replace(root + page.slice(1));
}

function withFollowing(address) {
  if (isFollowing) address.searchParams.delete("follow");
  else address.searchParams.set("follow", "0");
  return address;
}

async function refresh() {
  let response, page;
  try {
    response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE) });
    page = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    return showLoss("The console does not answer.");
  }
  if (response.status === 401) {
    rememberPage();
    return showLoss("The console was started again: open its new link.");
  }
  if (!page.getElementById("side")) return showLoss(`The console answers with status ${response.status}.`);
  if (!isFollowing) return;
  const focused = document.activeElement;
  const row = document.querySelector("[data-keeps-open-rows] details[open]");
  const top = row?.getBoundingClientRect().top;
  document.title = page.title;
  for (const id of ["side", "content"]) update(document.getElementById(id), page.getElementById(id));
  if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
  holdInPlace(row, top);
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
  const link = event.target.closest("a");
  if (link?.pathname === location.pathname) link.href = withFollowing(new URL(link.href));
  if (event.target.id !== "follow") return;
  isFollowing = !isFollowing;
  history.replaceState(null, "", withFollowing(new URL(location)));
  showButton();
  wake();
});
document.addEventListener("formdata", (event) => isFollowing || event.formData.set("follow", "0"));

setTimeout(() => document.querySelector(".toast")?.remove(), NOTICE_LASTS);
showButton();
if (main.hasAttribute("data-needs-link")) rememberPage();
else if (document.querySelector(".brand")) returnToPage();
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
