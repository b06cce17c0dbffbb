// Start-up, the address, polling, and the keyboard.

import { $, call, icon, toast } from "./basics.js";
import { Conversation } from "./conversation.js";
import { Figures } from "./figures.js";
import * as list from "./list.js";
import { inForce } from "./rows.js";
import { answer } from "./steering.js";

const POLL_MS = 1000, TYPING_MS = 200;
let open = null;

const figures = new Figures({
  goToRequest: (request, cut) => open.goToRequest(request, cut),
  goToRound: (key) => open.goTo(key),
  snip: (uuid) => open.steering.snip(uuid),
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
      showTrouble("");
    }
  } catch (error) {
    showTrouble(explained(error));
  }
  setTimeout(poll, POLL_MS);
}

function explained(error) {
  if (!error.status && !/fetch|load failed/i.test(error.message)) console.error(error);
  return error.status ? error.message : "ctxsnip does not answer. Run “ctxsnip ui” for a new address.";
}

// The reason stays for as long as the page is out of date.
function showTrouble(text) {
  if (text === $("trouble").textContent) return;
  $("trouble").textContent = text;
  Object.assign($("live"), text ? { textContent: "offline", className: "live lost" } : { textContent: "live", className: "live" });
}

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.theme = root.dataset.theme = dark ? "light" : "dark";
}

const onFocus = (work) => () => open.scrollback.withFocus(work);
const press = (...actions) => (node) => node?.querySelector(actions.map((each) => `[data-do=${each}]`).join())?.click();

function unfold(node) {
  const details = [...(node?.querySelectorAll("details") ?? [])], opening = details.some((each) => !each.open);
  details.forEach((each) => (each.open = opening));
  if (!details.length) press("toggle", "reveal")(node);
}

function undo(node) {
  const { cut, kind } = node?.row ?? {};
  if (!cut) open.steering.undoLatest();
  // A round shows only a small part of what its cut took, and an undo cannot be taken back.
  else if (inForce(cut)) open.steering.undo(cut, kind === "round");
}

// `hashchange` may come only after the next key, which must not act on the conversation that was left.
const turnTo = (by) => () => list.move(by) && refreshOpen();

// These act at once. All other keys wait for those before them.
const AT_ONCE = { "]": turnTo(1), "[": turnTo(-1), "/": () => $("search").select(), t: switchTheme, "?": () => $("shortcuts").showModal() };
const IN_CONVERSATION = {
  j: () => open.scrollback.move(1),
  k: () => open.scrollback.move(-1),
  g: () => open.scrollback.move(-Infinity),
  G: () => open.scrollback.move(Infinity),
  c: () => open.goToCut(1),
  C: () => open.goToCut(-1),
  w: onFocus(press("why")),
  s: onFocus(press("snip")),
  x: onFocus(press("range")),
  p: onFocus(press("pin", "unpin")),
  u: onFocus(undo),
  m: () => open.view(!open.asModel),
  n: () => open.search.find(1),
  N: () => open.search.find(-1),
  Escape: () => open.steering.startRange(null),
};
const ON_ROW = { ArrowDown: IN_CONVERSATION.j, ArrowUp: IN_CONVERSATION.k };
const OFF_CONTROLS = { Enter: onFocus(unfold) };

addEventListener("keydown", (event) => {
  const { key, target, repeat } = event, altGraph = event.getModifierState("AltGraph");
  // A key that is held down may scroll, but must not cut round after round, or answer the question that it led to.
  if (repeat && (key === "Enter" || "spu".includes(key)) && !target.closest("input")) return event.preventDefault();
  if (event.metaKey || ((event.ctrlKey || event.altKey) && !altGraph) || target.closest("input, dialog[open]")) return;
  const keys = { ...IN_CONVERSATION, ...(target.row && ON_ROW), ...(target.matches("body, #scrollback, #rows > *") && OFF_CONTROLS) };
  if (AT_ONCE[key]) AT_ONCE[key]();
  else if (keys[key] && open?.outline) open.press(keys[key]);
  else return;
  event.preventDefault();
});
addEventListener("pointerdown", () => open?.dropKeys(), { capture: true });
$("search").addEventListener("focus", () => open?.dropKeys());

let typing;
$("search").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => open.search.find(), TYPING_MS);
});
$("search").addEventListener("keydown", (event) => {
  if (event.key === "Enter") {
    clearTimeout(typing);
    open.search.find(event.shiftKey ? -1 : 1);
  } else if (event.key === "Escape") {
    event.preventDefault();
    clearTimeout(typing);
    $("scrollback").focus({ preventScroll: true });
    open.search.find();
    open.press(() => $("scrollback").matches(":focus") && $("rows").querySelector(".found")?.focus({ preventScroll: true }));
  }
});

// A button may change what lies under the pointer, so the rest of a double click on one goes nowhere.
let spent = false;
for (const kind of ["mousedown", "click"]) {
  addEventListener(kind, (event) => {
    if (event.detail === 1) spent = Boolean(event.target.closest("button:not(.search *)"));
    else if (event.detail > 1 && spent) {
      event.preventDefault();
      event.stopPropagation();
    }
  }, { capture: true });
}
$("rows").addEventListener("click", ({ target }) => {
  const button = target.closest("[data-do]");
  if (button) open.act(button.dataset.do, button.closest("#rows > *").row);
});
$("scrollback").addEventListener("scroll", () => open?.scrollback.scrolled());
for (const kind of ["scroll", "focusin", "toggle"]) $("scrollback").addEventListener(kind, () => open?.scrollback.notePlace(), { capture: true });
addEventListener("resize", () => open?.scrollback.resized());

const CLICKS = {
  "view-all": () => open.view(false),
  "view-model": () => open.view(true),
  previous: IN_CONVERSATION.N,
  next: IN_CONVERSATION.n,
  latest: IN_CONVERSATION.G,
  skip: () => open?.scrollback.move(-1),
  theme: switchTheme,
  help: AT_ONCE["?"],
  "close-help": () => $("shortcuts").close(),
  "end-range": IN_CONVERSATION.Escape,
  "go-ahead": () => answer(true),
  "leave-it": () => answer(false),
};
for (const [id, action] of Object.entries(CLICKS)) $(id).addEventListener("click", action);
for (const [id, name] of Object.entries({ previous: "up", next: "down", theme: "theme" })) $(id).append(icon(name));

addEventListener("hashchange", () => refreshOpen());
addEventListener("pagehide", () => open?.save());
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  toast(explained(event.reason), { bad: true });
});
if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
poll();
