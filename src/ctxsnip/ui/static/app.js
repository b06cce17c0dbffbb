// Start-up, the address, polling, and the keyboard.

import { $, call, icon, toast } from "./basics.js";
import { Conversation } from "./conversation.js";
import { Figures } from "./figures.js";
import * as list from "./list.js";

const POLL_MS = 1000, TYPING_MS = 200;
let open = null;

const figures = new Figures({
  goToRequest: (request) => open.goToRequest(request),
  goToRound: (uuid) => open.goToRound(uuid),
  snip: (uuid) => open.steer("snip", [uuid]),
});

function showEmpty(title, text) {
  $("conversation").hidden = $("figures").hidden = true;
  $("empty").hidden = false;
  [$("empty-title").textContent, $("empty-text").textContent] = [title, text];
}

function keyInAddress() {
  try {
    return decodeURIComponent(location.hash.slice(1));
  } catch {
    return "";
  }
}

async function refreshOpen(painted) {
  const key = keyInAddress() || (await call("latest"));
  if (!key) return showEmpty("No conversations yet", "Start one, as in “ctxsnip run claude”, and it will appear here.");
  if (key !== open?.key) {
    open?.close();
    open = new Conversation(key, figures);
    history.replaceState(null, "", list.linkTo(key));
    list.select(key);
  }
  const asked = open;
  try {
    await asked.refresh(painted);
  } catch (error) {
    if (!error.status || error.status === 403 || (asked.outline && error.status !== 404)) throw error;
    if (asked === open) showEmpty("Nothing to show", error.message);
    asked.outline = asked.model = null;
  }
}

async function poll() {
  try {
    if (!document.hidden || !open) {
      // The list waits for the conversation's first paint, since the server reads one thing at a time.
      let listed;
      await refreshOpen(() => (listed = list.refresh()));
      await (listed ?? list.refresh());
      if ($("live").classList.contains("lost")) toast("");
      Object.assign($("live"), { textContent: "live", className: "live" });
    }
  } catch (error) {
    if (!$("live").classList.contains("lost")) complain(error);
    Object.assign($("live"), { textContent: "offline", className: "live lost" });
  }
  setTimeout(poll, POLL_MS);
}

function complain(error) {
  toast(error.status ? error.message : "ctxsnip does not answer. Run “ctxsnip ui” for a new address.", { bad: true });
  if (!error.status && !/fetch|load failed/i.test(error.message)) console.error(error);
}

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.theme = root.dataset.theme = dark ? "light" : "dark";
}

const focusedRow = () => document.activeElement.closest("#rows > *");
const press = (...actions) => focusedRow()?.querySelector(actions.map((each) => `[data-do=${each}]`).join())?.click();

function unfold() {
  const details = [...focusedRow().querySelectorAll("details")], opening = details.some((each) => !each.open);
  details.forEach((each) => (each.open = opening));
  press("toggle", "reveal");
}

function undo() {
  const { removedBy } = focusedRow()?.row ?? {};
  return open.outline.cuts.some((cut) => cut.uuid === removedBy) ? open.steer("undo", [removedBy]) : press("undo");
}

const ANYWHERE = { "]": () => list.move(1), "[": () => list.move(-1), t: switchTheme, "?": () => $("shortcuts").showModal() };
const IN_CONVERSATION = {
  j: () => open.scrollback.move(1),
  k: () => open.scrollback.move(-1),
  g: () => open.scrollback.move(-Infinity),
  G: () => open.scrollback.move(Infinity),
  s: () => press("snip"),
  x: () => press("range"),
  p: () => press("pin", "unpin"),
  u: undo,
  m: () => open.view(!open.asModel),
  n: () => open.nextMatch(1),
  N: () => open.nextMatch(-1),
  "/": () => $("search").select(),
  Escape: () => open.startRange(null),
};
const ON_ROW = { Enter: unfold, ArrowDown: IN_CONVERSATION.j, ArrowUp: IN_CONVERSATION.k };

addEventListener("keydown", (event) => {
  const altGraph = event.getModifierState("AltGraph");
  if (event.metaKey || ((event.ctrlKey || event.altKey) && !altGraph) || event.target.closest("input, dialog")) return;
  const keys = { ...ANYWHERE, ...(open?.outline && IN_CONVERSATION), ...(event.target.row && ON_ROW) };
  // A key that is held down may scroll, but must not cut round after round.
  if (!keys[event.key] || (event.repeat && "spu".includes(event.key))) return;
  event.preventDefault();
  keys[event.key]();
});

let typing;
$("search").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => open.search(), TYPING_MS);
});
$("search").addEventListener("keydown", (event) => {
  if (event.key === "Enter") {
    clearTimeout(typing);
    if (event.target.value.trim() === open.scrollback.query) open.nextMatch(event.shiftKey ? -1 : 1);
    else open.search();
  } else if (event.key === "Escape") {
    event.preventDefault();
    ($("rows").querySelector(".found") ?? $("scrollback")).focus({ preventScroll: true });
  }
});
$("rows").addEventListener("click", ({ target }) => {
  const button = target.closest("[data-do]");
  if (button) open.act(button.dataset.do, button.closest("#rows > *").row);
});
$("scrollback").addEventListener("scroll", () => open?.scrollback.scrolled());

const CLICKS = {
  "view-all": () => open.view(false),
  "view-model": () => open.view(true),
  previous: IN_CONVERSATION.N,
  next: IN_CONVERSATION.n,
  latest: IN_CONVERSATION.G,
  skip: () => open?.scrollback.move(-1),
  theme: switchTheme,
  help: ANYWHERE["?"],
  "close-help": () => $("shortcuts").close(),
};
for (const [id, action] of Object.entries(CLICKS)) $(id).addEventListener("click", action);
for (const [id, name] of Object.entries({ previous: "up", next: "down", theme: "theme" })) $(id).append(icon(name));

addEventListener("hashchange", () => refreshOpen());
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  complain(event.reason);
});
if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
poll();
