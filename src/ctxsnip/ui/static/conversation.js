// The conversation on screen: keeps it up to date, and does what the user asks of it.

import { $, call, el, turns } from "./basics.js";
import { cutKey } from "./rows.js";
import { Scrollback } from "./scrollback.js";
import { Search } from "./search.js";
import { Steering } from "./steering.js";

export class Conversation {
  constructor(key, figures) {
    const saved = JSON.parse(sessionStorage.getItem(`place ${key}`)) ?? {};
    Object.assign(this, { key, figures, outline: null, model: null, asModel: Boolean(saved.asModel) });
    // One at a time, so that an old answer never replaces a newer one.
    this.inTurn = turns();
    this.keysInTurn = turns();
    this.waitingKeys = new Set();
    this.scrollback = new Scrollback(key, saved);
    this.search = new Search(key, this.scrollback, saved.query);
    this.steering = new Steering(this);
    this.pressView();
  }

  // Note the reader's place, for a reload or a return to this conversation in this tab.
  save() {
    const { asModel, scrollback } = this;
    sessionStorage.setItem(`place ${this.key}`, JSON.stringify({ asModel, query: scrollback.query, ...scrollback.state }));
  }

  close() {
    this.save();
    this.closed = true;
    this.scrollback.close();
    this.steering.close();
    this.dropKeys();
    // They show this conversation until the next has been read.
    $("figures").inert = true;
  }

  // A key acts once all that came before it has been shown, so that it does the same however slow the server is.
  async press(action) {
    const pressed = {};
    this.waitingKeys.add(pressed);
    await this.keysInTurn(async () => {
      for (const part of [this.scrollback, this.search, this.steering, this.scrollback]) await part.inTurn(() => {});
      if (this.waitingKeys.delete(pressed)) await action();
    });
  }

  // After a click or a question, those that still wait could act on something else than was meant.
  dropKeys() {
    this.waitingKeys.clear();
  }

  // `painted` is called once the outline is on screen. The model's view takes longer to read, so it comes after.
  refresh(painted) {
    return this.inTurn(() => this.update(false, painted));
  }

  // Have the server change something, and show that as the user's own doing. Return the server's answer.
  change(work) {
    return this.inTurn(async () => {
      const answer = await work();
      await this.update(true);
      return answer;
    });
  }

  async update(asked, painted = () => {}) {
    const outline = await call("outline", { key: this.key, seen: this.outline?.version });
    if (this.closed) return;
    if (outline) this.showOutline((this.outline = outline));
    if (outline && !this.asModel) await this.showRows(asked);
    painted();
    if (this.model?.version === this.outline.version) return;
    this.model = await call("model", { key: this.key });
    if (this.closed) return;
    this.figures.show(this.outline, this.model);
    await this.showRows(asked && this.asModel);
    await this.search.renew();
  }

  showOutline(outline) {
    $("empty").hidden = true;
    $("conversation").hidden = $("figures").hidden = $("figures").inert = false;
    $("title").textContent = $("title").title = outline.prompt || this.key;
    $("about").replaceChildren(...outline.about.map((text) => el("span", { title: text }, text)));
    $("paused").hidden = !outline.paused;
    const faults = outline.faults.slice(-3);
    if ($("faults").textContent !== faults.join("")) $("faults").replaceChildren(...faults.map((text) => el("p", {}, text)));
    this.figures.show(outline, this.model);
  }

  async showRows(asked) {
    const { outline, model, asModel } = this;
    if (outline && (model || !asModel)) await this.scrollback.show({ outline, model, asModel }, asked);
  }

  pressView() {
    $("view-all").ariaPressed = !this.asModel;
    $("view-model").ariaPressed = this.asModel;
    $("search").placeholder = this.asModel ? "Search what the model gets" : "Search, removed text too";
  }

  view(asModel) {
    if (asModel === this.asModel) return;
    this.asModel = asModel;
    this.pressView();
    return this.showRows(true).then(() => this.search.renew());
  }

  // What the model's view lacks is shown among everything.
  goTo(key, options) {
    if (!this.scrollback.rows.find(key)) this.view(false);
    return this.scrollback.goTo(key, options);
  }

  goToRequest(request, cut) {
    return this.goTo(cut ? cutKey(cut) : this.outline.rounds[this.outline.chart.rounds[request]]?.[0]);
  }

  goToCut(by) {
    if (this.outline.cuts.length) this.view(false);
    return this.scrollback.moveToCut(by);
  }

  reveal(cut) {
    const { rounds } = this.outline, taken = rounds.filter(([, , , , removedBy]) => removedBy === cut.uuid);
    return this.goTo(rounds[cut.first]?.[0], { also: taken.map(([key]) => key) });
  }

  act(action, row) {
    const { scrollback, steering } = this;
    return {
      snip: () => steering.snipUpTo(row.uuid),
      range: () => steering.startRange(scrollback.anchor === row.uuid ? null : row),
      pin: () => steering.pin(row.uuid, true),
      unpin: () => steering.pin(row.uuid, false),
      undo: () => steering.undo(row.cut),
      why: () => this.goTo(cutKey(row.cut)),
      toggle: () => scrollback.toggle(row.key),
      reveal: () => this.reveal(row.cut),
      whole: () => scrollback.showWhole(row.key),
    }[action]();
  }
}
