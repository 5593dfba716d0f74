// The pages are complete without this script. It adds the refresh, the data's age and the filter.
"use strict";
const REFRESH_MS = 5_000; // the pause between refreshes. It grows for a slow cluster or a hidden tab
const LONGEST_PAUSE_MS = 30_000;
const HUNG_MS = 10_000; // a refresh that takes longer shows the warning banner
const ABORT_MS = 120_000;
const STALE_MS = 90_000; // older data shows the warning whatever the cause, such as a laptop that slept

const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");
const setText = (element, text) => element.textContent === text || (element.textContent = text);

// ---- The filter

const groups = () => [...main.querySelectorAll("details.group")];
const toggled = new Map(); // by group id, whether the reader left it open

function applyFilter() {
  if (!byId("filter")) return;
  const query = byId("filter").value.trim().toLowerCase();
  const words = query.split(/\s+/).filter(Boolean);
  const nameOf = (node) => node.firstChild.textContent;
  const nodes = [...main.querySelectorAll(".group li")];
  const exact = nodes.some((node) => nameOf(node) === query);
  let matches = 0;
  for (const group of groups()) {
    // A word matches the start of one of the group's keywords, so that "patched" does not find "unpatched".
    const keywords = group.dataset.keywords.toLowerCase().split(" ");
    const inName = words.filter((word) => !keywords.some((keyword) => keyword.startsWith(word)));
    const before = matches;
    for (const node of group.querySelectorAll("li")) {
      const match = exact ? nameOf(node) === query : inName.every((word) => nameOf(node).includes(word));
      if (node.hidden === match) node.hidden = !match;
      matches += match;
    }
    group.hidden = matches === before;
    group.open = Boolean(query) || (toggled.get(group.id) ?? !("closed" in group.dataset));
  }
  const count = `${matches.toLocaleString("en")} of ${nodes.length.toLocaleString("en")} nodes match`;
  setText(byId("matches"), query ? count : "");
}

main.addEventListener("input", applyFilter);
main.addEventListener("click", (event) => {
  const group = event.target.closest(".group > summary")?.parentElement;
  if (group) toggled.set(group.id, !group.open);
  const total = event.target.closest(".totals a");
  if (total) {
    byId("filter").value = "";
    toggled.set(total.hash.slice(1), true);
    applyFilter();
  }
});
document.addEventListener("keydown", (event) => {
  const filter = byId("filter");
  if (event.key === "/" && filter && event.target !== filter && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    filter.select();
  } else if (event.key === "Enter" && event.target === filter) {
    event.preventDefault();
    main.querySelector(".group[open] li:not([hidden]) a")?.focus();
  }
});
addEventListener("pageshow", applyFilter); // the browser restores the filter's text on the way back from a node

// ---- The refresh. All times are Date.now(), which unlike a timer keeps running while the machine sleeps.

// Each block's HTML as the server sent it, before the filter changed it, to compare with the next refresh.
const served = new WeakMap([...main.children].map((block) => [block, block.outerHTML]));
const readTime = (content) => (content.dataset.age ? Date.now() - 1000 * content.dataset.age : null);
let readAt = readTime(main);
let error = main.dataset.error;
let title = document.title;
let pending = null; // the refresh under way
let last = { endedAt: Date.now(), took: 0 };

const commandsThatRead = (text) => [...main.querySelectorAll("kbd")].filter((kbd) => kbd.textContent === text);

// Blocks that did not change stay in place, which keeps the reader's selection, focus and filter text.
function update(fresh) {
  const identity = (element) => element.getAttribute("href") ?? element.parentElement.id;
  const focused = document.activeElement.closest("main a, main summary");
  const wanted = focused && identity(focused);
  const command = getSelection().toString().trim();
  const commandAt = commandsThatRead(command).findIndex((kbd) => getSelection().containsNode(kbd, true));
  const unchanged = new Map([...main.children].map((block) => [served.get(block), block]));
  const blocks = [...fresh.children].map((block) => {
    const html = block.outerHTML;
    const kept = unchanged.get(html) ?? block;
    unchanged.delete(html);
    served.set(kept, html);
    return kept;
  });
  for (const block of [...main.children]) if (!blocks.includes(block)) block.remove();
  blocks.forEach((block, index) => main.children[index] === block || main.insertBefore(block, main.children[index] ?? null));
  applyFilter();
  // The block around a selected command changes with each age or count that it shows.
  const selected = commandsThatRead(command)[commandAt];
  if (selected && getSelection().toString().trim() !== command) getSelection().selectAllChildren(selected);
  if (focused && document.activeElement !== focused) {
    [...main.querySelectorAll("a, summary")].findLast((it) => identity(it) === wanted)?.focus({ preventScroll: true });
  }
}

async function refresh() {
  if (pending) return;
  pending = { startedAt: Date.now(), controller: new AbortController() };
  try {
    const response = await fetch(main.dataset.source, { signal: pending.controller.signal });
    const text = await response.text();
    const fresh = new DOMParser().parseFromString(text, "text/html");
    const content = response.ok && fresh.querySelector("main[data-age]");
    if (content) {
      update(content);
      [readAt, error, title] = [readTime(content), "", fresh.title];
    } else {
      const isPlainText = response.headers.get("Content-Type")?.startsWith("text/plain");
      error = (isPlainText && text.trim().slice(0, 500)) || `the answer (HTTP ${response.status}) is not the hub's page`;
    }
  } catch {
    error = "the hub does not answer. Is podpatch hub still running?";
  }
  last = { endedAt: Date.now(), took: Date.now() - pending.startedAt };
  pending = null;
  showFreshness();
}

function duration(ms) {
  const seconds = Math.max(0, Math.round(ms / 1000));
  return seconds < 120 ? `${seconds}s` : seconds < 7200 ? `${Math.floor(seconds / 60)}m` : `${Math.floor(seconds / 3600)}h`;
}

function problem() {
  if (error) return error;
  if (pending && Date.now() - pending.startedAt > HUNG_MS) return "the refresh hangs. The API server may be slow or down.";
  if (Date.now() - readAt <= STALE_MS) return "";
  return byId("follow").checked ? "waiting for a refresh." : "auto-refresh is off.";
}

function showFreshness() {
  const why = problem();
  const label = readAt === null ? "No data" : "Out of date";
  setText(byId("warning"), why && `${label}: ${why.replace(/`([^`]+)`/g, "$1")}`);
  setText(byId("age"), readAt === null ? "" : `Updated ${duration(Date.now() - readAt)} ago`);
  byId("warning").hidden = !why;
  document.body.classList.toggle("stale", Boolean(why));
  document.title = why && readAt !== null ? `${label} · ${title}` : title;
}

function tick() {
  const pause = document.hidden ? LONGEST_PAUSE_MS : Math.min(Math.max(REFRESH_MS, 4 * last.took), LONGEST_PAUSE_MS);
  if (pending && Date.now() - pending.startedAt > ABORT_MS) pending.controller.abort();
  if (byId("follow").checked && Date.now() - last.endedAt >= pause) refresh();
  showFreshness();
}

byId("refresh").addEventListener("click", refresh);
document.addEventListener("visibilitychange", tick);
document.body.classList.add("scripted");
setInterval(tick, 500);
tick();
