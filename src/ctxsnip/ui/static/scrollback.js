// The scrollback. It knows every row, but holds elements, and asks for text, only for those near the screen.

import { $, arrange, call } from "./basics.js";
import { cutRow, foldRow, roundRow } from "./cards.js";

const STRIDE = 30, MOST = 180, NEAR = 900;
const box = $("scrollback"), feed = $("rows");

function everything(outline, opened) {
  const cuts = new Map(outline.cuts.map((cut) => [cut.uuid, cut]));
  const madeAt = new Map();
  for (const cut of outline.cuts) madeAt.set(cut.round, [...(madeAt.get(cut.round) ?? []), cut]);
  const rows = [], folds = new Map();
  let fold = null;
  outline.rounds.forEach(([key, messages, tokens, removedBy, pinned, cleared], index) => {
    if (removedBy !== fold?.removedBy) {
      const name = `fold ${key}`;
      fold = removedBy && { key: name, removedBy, cut: cuts.get(removedBy), open: opened.has(name), messages: 0, tokens: 0 };
      if (fold) rows.push(fold);
    }
    if (fold) {
      fold.messages += messages;
      fold.tokens += tokens;
      folds.set(key, fold.key);
    }
    if (!fold || fold.open) rows.push({ key, uuid: key, round: true, tokens, removedBy, pinned, cleared });
    for (const cut of madeAt.get(index) ?? []) {
      rows.push({ key: `cut ${cut.uuid}`, boundary: true, cut });
      fold = null;
    }
  });
  return [rows, folds];
}

const modelView = (model) => model.rounds.map(([key, uuid, tokens, pinned]) => ({ key, uuid, round: true, tokens, pinned }));

export class Scrollback {
  constructor(key) {
    Object.assign(this, { key, rows: [], folds: new Map(), start: 0, end: 0, query: "", anchor: null, turn: 0 });
    this.opened = new Set();
    this.contents = new Map();
    this.nodes = new Map();
    feed.replaceChildren();
  }

  get following() {
    return this.end >= this.rows.length && box.scrollHeight - box.scrollTop - box.clientHeight < 40;
  }

  indexOf(key) {
    const index = this.rows.findIndex((row) => row.key === key);
    return index < 0 && this.folds.has(key) ? this.indexOf(this.folds.get(key)) : index;
  }

  // Take a new outline, or the model's view, and keep the reader's place: at the end, if that is where it is.
  show(outline, model, { follow = this.following } = {}) {
    const held = follow ? [] : [...feed.children].filter((node) => node.offsetTop + node.offsetHeight > box.scrollTop);
    const above = held.length ? [...feed.children].indexOf(held[0]) : 0, length = Math.max(STRIDE, this.end - this.start);
    this.source = [outline, model];
    [this.rows, this.folds] = model ? [modelView(model), new Map()] : everything(outline, this.opened);
    for (const node of held) {
      const { key, uuid } = node.row;
      const same = this.indexOf(model ? key : (uuid ?? key));
      const index = same < 0 && uuid ? this.rows.findIndex((row) => row.uuid === uuid) : same;
      if (index >= 0) {
        const start = index - above - held.indexOf(node);
        return this.render(start, start + length + STRIDE / 3, [this.rows[index].key, node.offsetTop - box.scrollTop]);
      }
    }
    return this.render(this.rows.length - Math.min(length, MOST / 2), this.rows.length, "end");
  }

  // `place` is "end", or a row's key with its distance from the top; by default nothing moves on screen.
  async render(start, end, place) {
    const turn = ++this.turn;
    [this.start, this.end] = [Math.max(0, start), Math.min(this.rows.length, end, Math.max(0, start) + MOST)];
    const rows = this.rows.slice(this.start, this.end);
    // Which of its parts the model gets depends on a round's fate, so a round that a cut has just taken is read again.
    const taken = (row) => row.removedBy && this.contents.get(row.key).parts.every((part) => part.inView);
    const names = rows.filter((row) => row.round && (!this.contents.has(row.key) || taken(row))).map((row) => row.key);
    this.busy = true;
    try {
      if (names.length) await this.load(names, false);
    } finally {
      this.busy &&= turn !== this.turn;
    }
    if (turn !== this.turn) return;

    const keys = new Set(rows.map((row) => row.key));
    const steady = [...feed.children].find((node) => keys.has(node.row.key) && node.offsetTop >= box.scrollTop);
    place ??= steady && [steady.row.key, steady.offsetTop - box.scrollTop];
    const focused = document.activeElement.closest("#rows > *"), position = [...feed.children].indexOf(focused);
    const shown = rows.filter((row) => !row.round || this.contents.has(row.key));
    this.nodes = new Map(shown.map((row) => [row.key, this.node(row)]));
    arrange(feed, [...this.nodes.values()]);
    if (place === "end") box.scrollTop = box.scrollHeight;
    else if (this.nodes.has(place?.[0])) box.scrollTop = this.nodes.get(place[0]).offsetTop - place[1];
    if (focused && !focused.isConnected) {
      const key = focused.row.key;
      const heir = this.nodes.get(key) ?? this.nodes.get(this.folds.get(key)) ?? this.nodes.get(key.replace("fold ", ""));
      (heir ?? feed.children[Math.min(position, feed.children.length - 1)])?.focus({ preventScroll: true });
    }
    await this.scrolled();
  }

  async load(names, whole) {
    for (const [key, content] of Object.entries(await call("rounds", { key: this.key, names, whole }))) {
      this.contents.set(key, { ...content, whole });
    }
  }

  node(row) {
    const look = row.round && { query: this.query, whole: this.contents.get(row.key).whole, anchor: row.uuid === this.anchor && !!row.uuid };
    const signature = JSON.stringify([row, look]), old = this.nodes.get(row.key);
    if (old?.signature === signature) return old;
    const node = row.round ? roundRow(row, this.contents.get(row.key), look) : row.boundary ? cutRow(row) : foldRow(row);
    const details = node.querySelectorAll("details");
    old?.querySelectorAll("details").forEach((each, index) => each.open && details[index]?.setAttribute("open", ""));
    return Object.assign(node, { row, signature, tabIndex: 0 });
  }

  redraw() {
    return this.render(this.start, this.end);
  }

  async scrolled() {
    $("latest").hidden = this.end >= this.rows.length && box.scrollHeight - box.scrollTop < 2 * box.clientHeight;
    if (this.busy || !box.clientHeight) return;
    const [above, below] = [box.scrollTop, box.scrollHeight - box.scrollTop - box.clientHeight];
    const room = this.end - this.start + STRIDE <= MOST;
    if (this.start > 0 && above < NEAR && (room || below > 3 * NEAR)) await this.render(this.start - STRIDE, this.end);
    else if (this.end < this.rows.length && below < NEAR && (room || above > 3 * NEAR)) {
      await this.render(Math.max(this.start, this.end + STRIDE - MOST), this.end + STRIDE);
    }
  }

  toggle(key) {
    if (!this.opened.delete(key)) this.opened.add(key);
    return this.show(...this.source, { follow: false });
  }

  async showWhole(key) {
    await this.load([key], true);
    await this.redraw();
  }

  // Bring a row on screen, out of its fold if need be.
  async goTo(key, { focus = true, unfold = [this.folds.get(key)] } = {}) {
    const closed = unfold.filter((fold) => fold && !this.opened.has(fold));
    closed.forEach((fold) => this.opened.add(fold));
    if (closed.length) [this.rows, this.folds] = everything(this.source[0], this.opened);
    const index = this.indexOf(key);
    if (index < 0) return;
    await this.render(index - STRIDE, index + STRIDE, [this.rows[index].key, box.clientHeight / 5]);
    const node = this.nodes.get(this.rows[index]?.key);
    feed.querySelector(".found")?.classList.remove("found");
    node?.classList.add("found");
    if (focus) node?.focus({ preventScroll: true });
    node?.querySelector("mark")?.scrollIntoView({ block: "nearest" });
  }

  reveal(cut) {
    const folds = this.rows.filter((row) => !row.boundary && row.cut?.uuid === cut.uuid).map((row) => row.key);
    const cleared = this.source[0].rounds[cut.first]?.[0];
    return this.goTo(folds[0] ?? cleared, { unfold: folds });
  }

  async move(by) {
    const current = document.activeElement.closest("#rows > *");
    const onScreen = [...feed.children].filter((node) =>
      node.offsetTop + node.offsetHeight > box.scrollTop && node.offsetTop < box.scrollTop + box.clientHeight);
    const from = (current ?? onScreen.at(by > 0 ? 0 : -1))?.row.key;
    const offset = current || !Number.isFinite(by) ? by : 0;
    const row = this.rows[Math.max(0, Math.min(this.rows.length - 1, this.indexOf(from) + offset))];
    if (row && !this.nodes.has(row.key)) await this.goTo(row.key, { unfold: [] });
    this.nodes.get(row?.key)?.focus({ preventScroll: true });
    this.nodes.get(row?.key)?.scrollIntoView({ block: "nearest" });
  }

  // Stop drawing: another conversation has the page now.
  close() {
    this.turn++;
    this.render = async () => {};
  }
}
