"use strict";

const main = document.querySelector("main");
const stale = document.getElementById("stale");
const sleep = (seconds) => new Promise((wake) => setTimeout(wake, seconds * 1000));

async function inView() {
  while (document.hidden) {
    await new Promise((wake) => document.addEventListener("visibilitychange", wake, { once: true }));
  }
}

// Asking for HTML makes a refusal one that the browser can answer with the token it was given.
// The origin leaves out any user and password in the page's address, which fetch would refuse.
async function get(path) {
  const reply = await fetch(location.origin + path, { headers: { Accept: "text/html" } });
  if (reply.ok) return reply;
  const message = parse(await reply.text()).getElementById("message");
  const error = new Error(message?.textContent ?? `the daemon answered ${reply.status}`);
  throw Object.assign(error, { isFinal: reply.status < 500 });
}

const parse = (html) => new DOMParser().parseFromString(html, "text/html");
const explain = (error) => (error instanceof TypeError ? "the daemon does not answer" : error.message);

// ---- Live updates: fetch this page again, and swap in the parts that have changed.

const asServed = new WeakMap();
const identity = (part) => part.dataset.keep ?? part.outerHTML;

function adopt(part, served = identity(part)) {
  asServed.set(part, served);
  part.querySelectorAll("[data-log]").forEach(followLog);
}

function carryOver(old, fresh) {
  for (const details of old.querySelectorAll("details[id]")) {
    fresh.querySelector(`#${CSS.escape(details.id)}`)?.toggleAttribute("open", details.open);
  }
  const scrolls = [...old.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
  const focused = old.contains(document.activeElement) && document.activeElement;
  old.replaceWith(fresh);
  fresh.querySelectorAll(".scroll").forEach((box, n) => (box.scrollLeft = scrolls[n] ?? 0));
  [...fresh.querySelectorAll("a, summary")]
    .find((each) => each.outerHTML === focused.outerHTML)
    ?.focus({ preventScroll: true });
}

const holdsSelection = (part) => !getSelection().isCollapsed && getSelection().containsNode(part, true);

const linkedPart = () => document.getElementById(location.hash.slice(1));

// What the reader is looking at, the likeliest first, each with its place in the window.
function landmarks() {
  const middle = scrollY ? document.elementFromPoint(innerWidth / 2, innerHeight / 2) : null;
  const likeliest = [linkedPart(), [...main.querySelectorAll(":hover")].at(-1), middle];
  const below = scrollY ? [...main.children] : [];
  return [...likeliest.map((each) => each?.closest("main [id]")), ...below]
    .filter(Boolean)
    .map((part) => ({ id: part.id, box: part.getBoundingClientRect() }))
    .filter(({ box }) => box.bottom > 0 && box.top < innerHeight);
}

// A browser holds the view still by an element in it, which fails when that element is replaced.
function holdingStill(change) {
  const [marks, wasLinked] = [landmarks(), linkedPart()];
  change();
  const mark = marks.find(({ id }) => document.getElementById(id));
  if (!wasLinked && linkedPart() && !scrollY) linkedPart().scrollIntoView();
  else if (mark) scrollBy(0, document.getElementById(mark.id).getBoundingClientRect().top - mark.box.top);
}

function swapIn(page, moreWillCome) {
  const parts = [...page.querySelector("main").children];
  for (const old of [...main.children]) {
    if (!parts.some((part) => part.id === old.id)) old.remove();
  }
  parts.forEach((part, place) => {
    const old = document.getElementById(part.id);
    const served = identity(part);
    if (old && old !== main.children[place]) main.insertBefore(old, main.children[place] ?? null);
    if (old && asServed.get(old) === served) return;
    // Text that someone is about to copy must not vanish under the pointer.
    if (old && moreWillCome && holdsSelection(old)) return;
    if (old) carryOver(old, part);
    else main.insertBefore(part, main.children[place] ?? null);
    adopt(part, served);
  });
  document.title = page.title;
}

async function keepCurrent() {
  const query = new URLSearchParams(location.search);
  const address = main.dataset.address ?? location.pathname;
  // So that a reload, or a copied address, shows this run and not whichever is last by then.
  if (address !== location.pathname) history.replaceState(null, "", location.href.replace(location.pathname, address));
  let wants = main.dataset;
  let cost = 0;
  let updated = new Date();
  while ("live" in wants || "putOff" in wants) {
    if ("putOff" in wants) query.set("results", "1");
    if ("attempt" in wants) query.set("attempt", wants.attempt);
    // A page that is slow to make is asked for less often, so watching never loads the daemon.
    if ("live" in wants || !stale.hidden) await sleep(Math.max(Number(wants.live) || 2, cost * 4));
    await inView();
    try {
      const began = performance.now();
      const page = parse(await (await get(`${address}?${query}`)).text());
      cost = Math.min((performance.now() - began) / 1000, 10);
      wants = page.querySelector("main").dataset;
      holdingStill(() => swapIn(page, "live" in wants));
      updated = new Date();
      stale.hidden = true;
    } catch (error) {
      stale.textContent = `Not updated since ${updated.toISOString().slice(11, 19)} UTC: ${explain(error)}.`;
      stale.hidden = false;
      if (error.isFinal) return;
    }
  }
}

// ---- Logs: read on from where the last read ended, and keep only the end.

const TERMINAL_CODES = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-~])/g;

// A progress bar redraws its line after each bare CR, and only its last state is worth showing.
const lastState = (line) => line.split("\r").findLast(Boolean) ?? "";

async function followLog(box) {
  const state = box.closest("section").querySelector("[data-log-state]");
  const most = Number(box.dataset.most);
  let decoder = new TextDecoder();
  let offset = 0;
  let isCut = false;
  let text = "";
  let standing = "";
  let isHeld = false;
  const isAtEnd = () => box.scrollTop + box.clientHeight >= box.scrollHeight - 20;

  function show() {
    const plain = text.replace(TERMINAL_CODES, "").split("\n").map(lastState).join("\n");
    const follows = isAtEnd() && !holdsSelection(box);
    const grows = plain.startsWith(box.textContent);
    // Dropping the start would move the text under someone who is reading it.
    isHeld = !grows && !follows;
    if (grows) box.append(plain.slice(box.textContent.length));
    else if (follows) box.textContent = plain;
    if (follows) box.scrollTop = box.scrollHeight;
    state.textContent = isHeld
      ? "held still; scroll to the end for more"
      : standing + (isCut ? "; only the end is shown" : "");
  }
  box.addEventListener("scroll", () => isHeld && isAtEnd() && show());

  while (box.isConnected) {
    try {
      const reply = await get(`${box.dataset.log}&offset=${offset}&tail=${most}`);
      const piece = await reply.arrayBuffer();
      const start = Number(reply.headers.get("X-Sweepd-Offset"));
      if (start > offset) [text, decoder, isCut, offset] = ["", new TextDecoder(), true, start];
      offset += piece.byteLength;
      const isComplete = reply.headers.get("X-Sweepd-Complete") === "true";
      text += decoder.decode(piece, { stream: !isComplete });
      isCut ||= text.length > most;
      text = text.slice(-most);
      standing = isComplete ? (offset ? "complete" : "nothing was printed") : "following";
      show();
      if (isComplete) return;
    } catch (error) {
      state.textContent = `cannot be shown: ${explain(error)}`;
      if (error.isFinal) return;
    }
    await sleep(1);
    await inView();
  }
}

[...main.children].forEach((part) => adopt(part));
keepCurrent();
