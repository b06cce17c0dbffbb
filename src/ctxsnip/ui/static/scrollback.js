// The scrollback. It knows every row, but holds elements, and asks for text, only for those near the screen.
// Whatever changes, the reader's place stays, and the focus stays on its row or leaves the rows: never does it
// pass to another, on which the next key would act.

import { $, arrange, call, el, turns } from "./basics.js";
import { draw, unfoldAgain, unfoldedIn } from "./cards.js";
import { Rows } from "./rows.js";

const STRIDE = 30, MOST = 180, NEAR = 900, LEAST_SHOWN = 48, END = "end";
const box = $("scrollback"), feed = $("rows");

export const focusedRow = () => document.activeElement.closest("#rows > *");
const distance = (node) => node.getBoundingClientRect().top - box.getBoundingClientRect().top;
const belowScreen = () => box.scrollHeight - box.scrollTop - box.clientHeight;

// Never from a box that is being typed in: the next letters would be taken for keys.
const giveFocus = (node) => document.activeElement.matches("input") || node?.focus({ preventScroll: true });

function showing(node) {
  const [own, frame] = [node.getBoundingClientRect(), box.getBoundingClientRect()];
  return own.bottom > frame.top && own.top < frame.bottom;
}

// The rows on screen. The one with the focus comes first, since that is the one to hold still.
function held() {
  const nodes = [...feed.children].filter(showing);
  return nodes.includes(focusedRow()) ? [focusedRow(), ...nodes] : nodes;
}

export class Scrollback {
  // `saved` is what `state` was when the reader left.
  constructor(key, saved = {}) {
    Object.assign(this, { key, rows: new Rows(), start: 0, end: 0, query: "", anchor: null, found: null, source: null });
    // One change at a time, so that none undoes another, and keys act in the order in which they were pressed.
    this.inTurn = turns();
    this.firstPlace = saved.place;
    // By a row's key: removed rounds that are unfolded, rounds that are shown in full, and the open parts of each.
    this.opened = new Set(saved.opened);
    this.whole = new Set(saved.whole);
    this.unfolded = new Map(saved.unfolded);
    this.contents = new Map();
    this.nodes = new Map();
    feed.replaceChildren();
  }

  get state() {
    this.noteUnfolded();
    return { place: this.place, opened: [...this.opened], whole: [...this.whole], unfolded: [...this.unfolded] };
  }

  // A row's key with its distance from the top, or null for a reader who follows the end.
  get place() {
    const [node] = held();
    return !node ? this.firstPlace : this.following ? null : [node.row.key, distance(node)];
  }

  get atEnd() {
    return this.end >= this.rows.all.length && belowScreen() < 40;
  }

  // New rounds move the screen only for a reader who is at the end, and has nothing open there.
  get following() {
    return this.atEnd && ![...feed.querySelectorAll("details[open]")].some((part) => !part.passed && showing(part));
  }

  // Take a new outline, or another view. Unless the user `asked` for the change, it folds nothing that is being read.
  show(source, asked = false) {
    return this.inTurn(() => this.change(source, asked));
  }

  change(source, asked) {
    const nodes = held(), before = this.rows;
    const follow = this.following && !(asked && nodes.includes(focusedRow()));
    if (!follow && !asked) for (const { row } of nodes) if (row.kind === "round") this.opened.add(row.key);
    this.rows = new Rows((this.source = source), this.opened);
    const stays = (row) => this.rows.find(row.key);
    if (!nodes.length && this.rows.find(this.firstPlace?.[0])) return this.around(this.firstPlace[0], this.firstPlace);
    const kept = nodes.map((node) => node.row).find(stays);
    if (kept && !follow) return this.around(kept.key);
    const near = !follow && nodes.length && before.all.slice(before.indexOf(nodes[0].row.key)).find(stays);
    if (near) return this.around(near.key, [near.key, 0]);
    const { length } = this.rows.all;
    return this.render(length - Math.min(Math.max(STRIDE, this.end - this.start), MOST / 2), length, END);
  }

  around(key, place) {
    const index = this.rows.indexOf(key);
    return this.render(index - STRIDE, index + 2 * STRIDE, place);
  }

  // `place` is END, or a row's key with its distance from the top; by default nothing moves on screen.
  async render(start, end, place) {
    start = Math.max(0, start);
    const rows = this.rows.all.slice(start, Math.min(end, start + MOST));
    await this.load(rows.filter((row) => row.kind === "round"));
    if (this.closed) return;
    [this.start, this.end] = [start, start + rows.length];
    this.paint(rows.filter((row) => row.kind !== "round" || this.contents.has(row.key)), place);
    await this.fill();
  }

  async load(rounds) {
    const stamps = new Map(rounds.map((row) => [row.key, `${row.stamp} ${this.whole.has(row.key)}`]));
    const names = [...stamps.keys()].filter((key) => this.contents.get(key)?.stamp !== stamps.get(key));
    if (!names.length) return;
    const whole = names.filter((key) => this.whole.has(key));
    const found = await call("rounds", { key: this.key, names, whole, model: this.source.asModel });
    for (const [key, content] of Object.entries(found)) {
      this.contents.set(key, { ...content, stamp: stamps.get(key), whole: whole.includes(key) });
    }
  }

  paint(rows, place) {
    const steady = held().map((node) => [node.row.key, distance(node)]), focused = focusedRow()?.row.key;
    this.noteUnfolded();
    this.nodes = new Map(rows.map((row) => {
      const node = this.nodes.get(row.key) ?? el("article", { tabindex: 0 });
      draw(node, row, this.contents.get(row.key), this);
      return [row.key, node];
    }));
    arrange(feed, [...this.nodes.values()]);
    for (const [key, parts] of this.unfolded) if (this.nodes.has(key)) unfoldAgain(this.nodes.get(key), parts);
    if (place === END) box.scrollTop = box.scrollHeight;
    else this.hold(...(place ?? steady.find(([key]) => this.nodeFor(key)) ?? []));
    if (focused && !focusedRow()) (this.nodeFor(focused) ?? box).focus({ preventScroll: true });
  }

  nodeFor(key) {
    return this.nodes.get(this.rows.find(key)?.key);
  }

  hold(key, top) {
    const node = this.nodeFor(key);
    // A row that has shrunk, or a fold in its place, would else end above the screen.
    if (node) box.scrollTop += Math.round(distance(node) - (top + node.offsetHeight > 0 ? top : 0));
  }

  noteUnfolded() {
    for (const [key, node] of this.nodes) {
      const parts = unfoldedIn(node);
      if (parts.length) this.unfolded.set(key, parts);
      else this.unfolded.delete(key);
    }
  }

  // Add rows where the screen comes near the first or the last.
  async fill() {
    this.notePlace();
    $("latest").hidden = this.atEnd;
    if (!box.clientHeight) return;
    const [above, below] = [box.scrollTop, belowScreen()], room = this.end - this.start + STRIDE <= MOST;
    if (this.start > 0 && above < NEAR && (room || below > 3 * NEAR)) await this.render(this.start - STRIDE, this.end);
    else if (this.end < this.rows.all.length && below < NEAR && (room || above > 3 * NEAR)) {
      await this.render(Math.max(this.start, this.end + STRIDE - MOST), this.end + STRIDE);
    }
  }

  scrolled() {
    return this.inTurn(() => this.fill());
  }

  // By the time that a new size of window is reported, the text has wrapped afresh and moved.
  notePlace() {
    this.lastPlace = this.place;
  }

  resized() {
    const [key, top] = this.lastPlace ?? [];
    if (key) this.hold(key, Math.min(top, box.clientHeight - LEAST_SHOWN));
    else box.scrollTop = box.scrollHeight;
    return this.scrolled();
  }

  redraw() {
    return this.inTurn(() => this.render(this.start, this.end));
  }

  toggle(key) {
    return this.inTurn(() => {
      const { holds = [], open } = this.rows.find(key) ?? {};
      for (const round of holds) this.opened[open ? "delete" : "add"](round.key);
      return this.change(this.source, true);
    });
  }

  showWhole(key) {
    this.whole.add(key);
    return this.redraw();
  }

  // Bring a row on screen, out of its fold if need be. `also` names more rounds to unfold.
  goTo(key, { focus = true, also = [] } = {}) {
    return this.inTurn(() => {
      for (const each of [key, ...also]) this.opened.add(each);
      this.rows = new Rows(this.source, this.opened);
      return this.land(key, focus);
    });
  }

  async land(key, focus) {
    if (!this.rows.find(key)) return;
    this.found = key;
    await this.around(key, [key, box.clientHeight / 5]);
    // In a narrow window the figures are below the conversation, which may be off screen as a whole.
    $("conversation").scrollIntoView({ block: "nearest" });
    if (focus) giveFocus(this.nodeFor(key));
    this.nodeFor(key)?.querySelector("mark")?.scrollIntoView({ block: "nearest" });
  }

  // The position from which a key moves: the focus, or if that is not on screen, just beyond the screen's edge.
  from(by) {
    const nodes = held();
    if (!nodes.length || nodes[0] === focusedRow()) return this.rows.indexOf(nodes[0]?.row.key) ?? 0;
    return this.rows.indexOf(nodes.at(by > 0 ? 0 : -1).row.key) - Math.sign(by);
  }

  move(by) {
    return this.inTurn(async () => {
      const { all } = this.rows, row = all[Math.max(0, Math.min(all.length - 1, this.from(by) + by))];
      if (!row) return;
      if (!this.nodes.has(row.key)) await this.around(row.key, [row.key, 0]);
      giveFocus(this.nodes.get(row.key));
      this.nodes.get(row.key)?.scrollIntoView({ block: "nearest" });
      if (by !== Infinity) return;
      box.scrollTop = box.scrollHeight;
      for (const part of feed.querySelectorAll("details[open]")) part.passed = true;
    });
  }

  // Go to the next or the previous cut, and past the last one to the first.
  moveToCut(by) {
    return this.inTurn(() => {
      const from = this.from(by), cuts = this.rows.all.filter((row) => row.kind === "cut");
      if (by < 0) cuts.reverse();
      const next = cuts.find((row) => (this.rows.indexOf(row.key) - from) * by > 0) ?? cuts[0];
      return this.land(next?.key, true);
    });
  }

  // Do something with the row that has the focus, if any. One that is out of sight is only brought back into it.
  withFocus(work) {
    return this.inTurn(() => {
      const node = focusedRow(), { top, bottom } = node?.getBoundingClientRect() ?? {};
      if (!node || (showing(node) && bottom > 0 && top < innerHeight)) work(node);
      else node.scrollIntoView({ block: "nearest" });
    });
  }

  // Stop drawing: another conversation has the page now.
  close() {
    this.closed = true;
  }
}
