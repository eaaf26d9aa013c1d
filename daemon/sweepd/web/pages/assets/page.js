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
    fresh.querySelector(`#${details.id}`)?.toggleAttribute("open", details.open);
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

function swapIn(page, moreWillCome) {
  const parts = [...page.querySelector("main").children];
  for (const old of [...main.children]) {
    if (!parts.some((part) => part.id === old.id)) old.remove();
  }
  parts.forEach((part, place) => {
    const old = document.getElementById(part.id);
    const served = identity(part);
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
  let wants = main.dataset;
  let cost = 0;
  let updated = new Date();
  while ("live" in wants || "putOff" in wants) {
    if ("putOff" in wants) query.set("results", "1");
    // A page that is slow to make is asked for less often, so watching never loads the daemon.
    if ("live" in wants || !stale.hidden) await sleep(Math.max(Number(wants.live) || 2, cost * 4));
    await inView();
    try {
      const began = performance.now();
      const page = parse(await (await get(`${address}?${query}`)).text());
      cost = Math.min((performance.now() - began) / 1000, 10);
      wants = page.querySelector("main").dataset;
      swapIn(page, "live" in wants);
      updated = new Date();
      stale.hidden = true;
    } catch (error) {
      stale.textContent = `Not updated since ${updated.toLocaleTimeString()}: ${explain(error)}.`;
      stale.hidden = false;
      if (error.isFinal) return;
    }
  }
}

// ---- Logs: read on from where the last read ended, and keep only the end.

const TERMINAL_CODES = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-~])/g;

async function followLog(box) {
  const state = box.closest("section").querySelector("[data-log-state]");
  const most = Number(box.dataset.most);
  const decoder = new TextDecoder();
  let offset = Number(box.dataset.start);
  let isCut = offset > 0;
  let text = "";

  function show() {
    const plain = text.replace(TERMINAL_CODES, "").replace(/\r\n?/g, "\n");
    const follows = box.scrollTop + box.clientHeight >= box.scrollHeight - 20;
    if (plain.startsWith(box.textContent)) box.append(plain.slice(box.textContent.length));
    else box.textContent = plain;
    if (follows) box.scrollTop = box.scrollHeight;
  }

  while (box.isConnected) {
    try {
      const reply = await get(`${box.dataset.log}&offset=${offset}`);
      const reader = reply.body.getReader();
      for (let piece; (piece = (await reader.read()).value); ) {
        offset += piece.length;
        text += decoder.decode(piece, { stream: true });
        isCut ||= text.length > most;
        text = text.slice(-most);
      }
      const isComplete = reply.headers.get("X-Sweepd-Complete") === "true";
      if (isComplete) text += decoder.decode();
      show();
      const standing = isComplete ? (offset ? "complete" : "nothing was printed") : "following";
      state.textContent = standing + (isCut ? "; only the end is shown" : "");
      if (isComplete) return;
    } catch (error) {
      state.textContent = explain(error);
      if (error.isFinal) return;
    }
    await sleep(1);
    await inView();
  }
}

[...main.children].forEach((part) => adopt(part));
keepCurrent();
