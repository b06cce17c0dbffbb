// Two lines by request, with and without ctxsnip, and the cuts between them.

import { el, svg } from "./basics.js";

const LEFT = 40, RIGHT = 6, TOP = 12, BOTTOM = 20;
// A pointer within this many pixels of a dot means that cut.
const REACH = 10;

// The smallest round spacing that covers `most` in this many.
function spacing(most, ticks) {
  const power = 10 ** Math.floor(Math.log10(most / ticks));
  return power * [1, 2, 2.5, 5, 10].find((factor) => factor * power * ticks >= most);
}

export class Chart {
  // `format` words a value, `tick` a grid line, and `choose` is told the request and the cut that the user picks.
  constructor(box, { format, tick, ticks, choose }) {
    Object.assign(this, { box, format, tick, ticks, ours: [], theirs: [], cuts: [], at: null });
    new ResizeObserver(() => this.width !== box.clientWidth && this.draw()).observe(box);
    box.addEventListener("pointermove", (event) => this.point(...this.under(event)));
    box.addEventListener("pointerleave", () => this.point(null));
    box.addEventListener("click", (event) => choose(...this.under(event)));
    box.addEventListener("focus", () => this.point(this.at ?? this.last));
    box.addEventListener("blur", () => this.point(null));
    box.addEventListener("keydown", (event) => {
      const stride = Math.ceil(this.last / 10);
      const by = { ArrowLeft: -1, ArrowRight: 1, PageDown: -stride, PageUp: stride, Home: -Infinity, End: Infinity };
      if (event.key === "Enter") choose(this.at ?? this.last, this.cutAt(this.at ?? this.last));
      else if (event.key in by) this.point(this.within((this.at ?? this.last) + by[event.key]));
      else return;
      event.preventDefault();
    });
  }

  get last() { return this.ours.length - 1; }
  within(index) { return Math.max(0, Math.min(this.last, index)); }
  x(index) { return LEFT + (index / Math.max(1, this.last)) * (this.width - LEFT - RIGHT); }
  y(value) { return TOP + (1 - value / this.top) * (this.height - TOP - BOTTOM); }
  cutAt(index) { return this.cuts.find(({ request }) => request === index); }

  // A cut that no request has been sent under stands at the last one.
  dot(cut) {
    const index = this.within(cut.request ?? this.last);
    return { cut, index, x: this.x(index), y: this.y(this.ours[index]) };
  }

  // The request under the pointer, and the cut if it is on a dot.
  under(event) {
    const { left, top } = this.box.getBoundingClientRect(), [x, y] = [event.clientX - left, event.clientY - top];
    const away = (dot) => Math.hypot(dot.x - x, dot.y - y);
    const [nearest] = this.cuts.map((cut) => this.dot(cut)).filter((dot) => away(dot) <= REACH).sort((one, other) => away(one) - away(other));
    return nearest ? [nearest.index, nearest.cut] : [this.within(Math.round(((x - LEFT) / (this.width - LEFT - RIGHT)) * this.last))];
  }

  show([ours, theirs], cuts = []) {
    Object.assign(this, { ours, theirs, cuts });
    this.draw();
  }

  draw() {
    const { box, ours, theirs } = this;
    [this.width, this.height] = [box.clientWidth, box.clientHeight];
    if (!this.width) return;
    this.cursor = null;
    if (!ours.length) return box.replaceChildren(el("p", { class: "note" }, "No response yet."));
    const most = ours.reduce((found, value, index) => Math.max(found, value, theirs[index]), 0) || 1;
    const gap = spacing(most, this.ticks), lines = Math.ceil(most / gap);
    this.top = gap * lines;
    const points = (values) => values.map((value, index) => `${this.x(index).toFixed(1)},${this.y(value).toFixed(1)}`);
    const floor = this.y(0);
    const grid = Array.from({ length: lines + 1 }, (_, index) => [
      svg("path", { class: "grid", d: `M${LEFT},${this.y(index * gap)}H${this.width - RIGHT}` }),
      svg("text", { x: LEFT - 7, y: this.y(index * gap) + 3.5, "text-anchor": "end" }, this.tick(index * gap)),
    ]);
    const across = Math.max(1, Math.round(spacing(ours.length, 5)));
    const numbers = Array.from({ length: Math.floor(ours.length / across) }, (_, index) => (index + 1) * across)
      .filter((number) => this.x(number - 1) < this.width - 14 || number < 100)
      .map((number) => svg("text", { x: this.x(number - 1), y: this.height - 4, "text-anchor": "middle" }, `${number}`));
    const crowded = this.cuts.length > 30;
    const marks = this.cuts.map((cut) => {
      const { x, y } = this.dot(cut);
      return svg("g", { class: cut.request == null ? "mark waiting" : "mark" },
        !crowded && svg("path", { d: `M${x},${y}V${floor}` }), svg("circle", { cx: x, cy: y, r: crowded ? 1.8 : 3.5 }));
    });
    const line = points(ours), other = points(theirs);
    box.replaceChildren(svg("svg", { width: this.width, height: this.height, "aria-hidden": "true" },
      grid.flat(), numbers,
      svg("path", { class: "area", d: `M${LEFT},${floor}L${line.join("L")}V${floor}Z` }),
      svg("path", { class: "without", d: `M${other[0]}L${other.join("L")}` }),
      svg("path", { class: "with", d: `M${line[0]}L${line.join("L")}` }),
      marks));
    Object.assign(box, { ariaValueMin: 1, ariaValueMax: ours.length });
    this.point(this.at == null ? null : this.within(this.at));
  }

  point(index, cut = this.cutAt(index ?? this.last)) {
    this.cursor?.forEach((node) => node.remove());
    this.at = index;
    if (!this.ours.length || !this.width) return;
    const at = index ?? this.last, x = this.x(at);
    const [ours, theirs] = [this.format(this.ours[at]), this.format(this.theirs[at])];
    const said = [`Request ${at + 1}`, `${ours} with ctxsnip`, `${theirs} without`, cut && `cut by ${cut.by}`];
    Object.assign(this.box, { ariaValueNow: at + 1, ariaValueText: said.filter(Boolean).join(", ") });
    if (index == null) return;
    const kinds = ["", "with", "without", "mark"];
    const tip = el("div", { class: "tip legend" }, said.map((text, row) => text && el("span", { class: kinds[row] }, text)));
    tip.style[x > this.width / 2 ? "right" : "left"] = `${(x > this.width / 2 ? this.width - x : x) + 10}px`;
    const rule = svg("path", { class: "cursor", d: `M${x},${TOP}V${this.y(0)}` });
    this.box.firstChild.append(rule);
    this.box.append(tip);
    this.cursor = [rule, tip];
  }
}
