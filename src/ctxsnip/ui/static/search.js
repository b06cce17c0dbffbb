// The search box, and its matches in the view that is showing.

import { $, call, count, turns } from "./basics.js";

export class Search {
  constructor(key, scrollback, query = "") {
    Object.assign(this, { key, scrollback, matches: [], current: null, inTurn: turns() });
    $("search").value = scrollback.query = query;
    $("matches").value = "";
  }

  // Look for what is in the box, and go to the last match. If it has been looked for already, go on `by` matches.
  find(by = 0) {
    return this.inTurn(async () => {
      const { scrollback } = this, query = $("search").value.trim();
      if (!scrollback.source || scrollback.closed) return;
      if (query === scrollback.query) return by && this.go(by);
      [scrollback.query, this.current] = [query, null];
      await this.ask();
      await (this.matches.length ? this.go(-1) : scrollback.redraw());
    });
  }

  // The conversation, or the view, has changed. Nothing moves on screen.
  renew() {
    return this.inTurn(() => this.scrollback.query && this.ask());
  }

  async ask() {
    const { scrollback } = this, { query, source } = scrollback;
    const found = query ? await call("search", { key: this.key, query, model: source.asModel }) : [];
    this.matches = found.sort((one, other) => scrollback.rows.indexOf(one) - scrollback.rows.indexOf(other));
    this.tell();
  }

  async go(by) {
    const { matches, scrollback } = this, at = matches.indexOf(this.current);
    if (!matches.length) return;
    this.current = matches.at(at < 0 ? Math.min(by, 0) : (at + by) % matches.length);
    this.tell();
    scrollback.whole.add(this.current);
    await scrollback.goTo(this.current, { focus: !document.activeElement.closest(".search") });
  }

  tell() {
    const { matches, scrollback } = this, at = matches.indexOf(this.current);
    const total = matches.length ? count(matches.length, "match", "matches") : "no match";
    if (!scrollback.closed) $("matches").value = scrollback.query && (at < 0 ? total : `${at + 1} of ${matches.length}`);
  }
}
