// The conversation on screen: keeps it up to date, and does what the user asks of it.

import { $, call, el, toast } from "./basics.js";
import { Scrollback } from "./scrollback.js";

export class Conversation {
  constructor(key, figures) {
    Object.assign(this, { key, figures, outline: null, model: null, asModel: false, matches: [], match: 0, searches: 0 });
    this.scrollback = new Scrollback(key);
    this.pending = Promise.resolve();
    $("search").value = $("matches").value = "";
    this.pressView();
  }

  close() {
    this.closed = true;
    this.scrollback.close();
  }

  // One at a time, so that an old answer never replaces a newer one.
  inTurn(work) {
    return (this.pending = this.pending.then(work, work));
  }

  // `painted` is called once the outline is on screen. The model's view takes longer to read, so it comes after.
  refresh(painted = () => {}) {
    return this.inTurn(async () => {
      await this.updateOutline();
      painted();
      if (!this.closed && this.model?.version !== this.outline.version) await this.updateModel();
    });
  }

  async updateOutline() {
    const outline = await call("outline", { key: this.key, seen: this.outline?.version });
    if (!outline || this.closed) return;
    const first = !this.outline;
    this.outline = outline;
    $("empty").hidden = true;
    $("conversation").hidden = $("figures").hidden = false;
    $("title").textContent = $("title").title = outline.prompt || this.key;
    $("about").replaceChildren(...outline.about.map((text) => el("span", { title: text }, text)));
    const faults = outline.faults.slice(-3);
    if ($("faults").textContent !== faults.join("")) $("faults").replaceChildren(...faults.map((text) => el("p", {}, text)));
    this.figures.show(outline, this.model);
    if (!this.asModel) await this.scrollback.show(outline, null, first ? { follow: true } : {});
  }

  async updateModel() {
    const { outline } = this;
    const model = await call("model", { key: this.key });
    if (this.closed) return;
    this.figures.show(outline, (this.model = model));
    if (this.asModel) await this.scrollback.show(outline, model);
  }

  pressView() {
    $("view-all").ariaPressed = !this.asModel;
    $("view-model").ariaPressed = this.asModel;
    $("search").placeholder = this.asModel ? "Search what the model gets" : "Search, removed text too";
  }

  async view(asModel) {
    this.asModel = asModel;
    this.pressView();
    if (!this.outline || (asModel && !this.model)) return;
    await this.scrollback.show(this.outline, asModel ? this.model : null);
    if (this.scrollback.query) await this.search();
  }

  async search() {
    const query = $("search").value.trim(), turn = ++this.searches;
    const matches = query ? await call("search", { key: this.key, query, model: this.asModel }) : [];
    if (turn !== this.searches || this.closed) return;
    [this.scrollback.query, this.matches, this.match] = [query, matches, matches.length - 1];
    $("matches").value = query && "no match";
    await (matches.length ? this.nextMatch(0) : this.scrollback.redraw());
  }

  async nextMatch(by) {
    const { matches } = this;
    if (!matches.length) return;
    this.match = (this.match + by + matches.length) % matches.length;
    const key = matches[this.match];
    $("matches").value = `${this.match + 1} of ${matches.length}`;
    await this.scrollback.load([key], true);
    await this.scrollback.goTo(key, { focus: !document.activeElement.closest(".search") });
  }

  async goToRound(uuid) {
    const sent = this.asModel && this.model.rounds.find((round) => round[1] === uuid);
    if (this.asModel && !sent) await this.view(false);
    await this.scrollback.goTo(sent ? sent[0] : uuid);
  }

  async goToRequest(request) {
    const cut = this.outline.cuts.find((each) => each.request === request);
    const round = this.outline.rounds[this.outline.chart.rounds[request]];
    if (cut && !this.asModel) await this.scrollback.goTo(`cut ${cut.uuid}`);
    else if (round) await this.goToRound(round[0]);
  }

  async steer(action, names, more = {}) {
    const { text, done, cut } = await call(action, { key: this.key, names, ...more });
    toast(text, { bad: !done, action: cut && el("button", { click: () => this.steer("undo", [cut]) }, "Undo") });
    await this.refresh();
  }

  snip(uuid) {
    const { anchor } = this.scrollback;
    if (!anchor) return this.steer("snip", [uuid]);
    this.startRange(null);
    return this.steer("snip", [anchor, uuid], { between: true });
  }

  startRange(uuid) {
    this.scrollback.anchor = uuid;
    toast(uuid && "Now press Snip at the other end of the range. What you typed in it stays. Escape cancels.", { stay: true });
    return this.scrollback.redraw();
  }

  act(action, row) {
    const { scrollback } = this;
    return {
      snip: () => this.snip(row.uuid),
      range: () => this.startRange(scrollback.anchor === row.uuid ? null : row.uuid),
      pin: () => this.steer("pin", [row.uuid]),
      unpin: () => this.steer("unpin", [row.uuid]),
      undo: () => this.steer("undo", [row.cut.uuid]),
      toggle: () => scrollback.toggle(row.key),
      reveal: () => scrollback.reveal(row.cut),
      whole: () => scrollback.showWhole(row.key),
    }[action]();
  }
}
