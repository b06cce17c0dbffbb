// The list of conversations.

import { $, arrange, call, count, el, sign, tokens } from "./basics.js";

const PAGE = 60;
let listing = { version: "", rows: [] };
let current = "";
let shown = PAGE;
let items = new Map();

export const linkTo = (key) => `#${encodeURIComponent(key)}`;

function matching() {
  const words = $("filter").value.toLowerCase().split(/\s+/);
  const text = (row) => `${row.key} ${row.prompt} ${row.project} ${row.client}`.toLowerCase();
  return listing.rows.filter((row) => words.every((word) => text(row).includes(word)));
}

function item(row) {
  const node = items.get(row.key) ?? el("li", {}, el("a", { href: linkTo(row.key) }));
  const link = node.firstChild;
  if (node.row !== row) {
    node.row = row;
    link.replaceChildren(
      el("span", { class: "line" }, el("b", {}, row.project || row.client || row.key), el("time", {}, row.age)),
      el("span", { class: "prompt" }, row.prompt || row.key),
      el("span", { class: "line" },
        el("span", {}, [tokens(row.context), row.client].filter(Boolean).join(" · ")),
        el("span", { class: sign(row.gain) }, row.gain ? row.saving : "")),
    );
  }
  link.ariaCurrent = row.key === current ? "page" : null;
  return node;
}

function render() {
  const rows = matching();
  items = new Map(rows.slice(0, shown).map((row) => [row.key, item(row)]));
  const none = listing.rows.length && !rows.length ? [el("li", { class: "note" }, "None matches.")] : [];
  arrange($("list"), [...items.values(), ...none]);
}

export async function refresh() {
  const fresh = await call("conversations", { seen: listing.version });
  if (!fresh) return;
  const first = !listing.version;
  listing = fresh;
  $("disk").textContent = `${count(fresh.rows.length, "conversation")} · ${fresh.disk}`;
  if (first) select(current);
  else render();
}

export function select(key) {
  current = key;
  shown = Math.max(shown, matching().findIndex((row) => row.key === key) + 2);
  render();
  items.get(key)?.scrollIntoView({ block: "nearest" });
}

// Return whether there is one to move to.
export function move(by) {
  const rows = matching();
  const row = rows[rows.findIndex((each) => each.key === current) + by];
  if (row) location.hash = linkTo(row.key);
  return Boolean(row);
}

$("filter").addEventListener("input", () => {
  shown = PAGE;
  render();
});
$("list").addEventListener("scroll", ({ target }) => {
  if (shown < listing.rows.length && target.scrollHeight - target.scrollTop < 3 * target.clientHeight) {
    shown += PAGE;
    render();
  }
});
