// Snip, undo and pin. What would cost more than meets the eye is put to the user first.

import { $, call, count, el, toast, turns } from "./basics.js";
import { inForce } from "./rows.js";

const VERBS = { snip: "Snip", undo: "Undo", pin: "Pin", unpin: "Unpin" };

// Settles the question that is being asked. A dialog's own `close` event comes a frame late, after the next key.
let settle = null;

export function answer(yes) {
  $("confirm").close();
  settle?.(yes);
}

$("confirm").addEventListener("cancel", () => answer(false));
$("confirm").addEventListener("close", () => $("confirm").open || answer(false));

function confirmed(question, verb, { thinking, freed }) {
  $("question").textContent = question;
  $("cost").textContent = [
    thinking > 0 && `It drops about ${count(thinking, "token")} of the model’s thinking.`,
    `In all, the context ${freed < 0 ? "grows" : "shrinks"} by about ${count(Math.abs(freed), "token")}.`,
  ].filter(Boolean).join(" ");
  $("go-ahead").textContent = verb;
  $("confirm").showModal();
  return new Promise((resolve) => (settle = resolve));
}

export class Steering {
  constructor(conversation) {
    Object.assign(this, { conversation, inTurn: turns(), underWay: new Set(), lastCut: null });
  }

  // Nothing that is said or asked of this conversation may stay to be taken for the next.
  close() {
    $("range").hidden = true;
    answer(false);
    toast("");
  }

  // With `unsure`, the user has not pointed at what it acts on, and so is always asked.
  async steer(action, names, question, { between = false, unsure = false } = {}) {
    const { conversation } = this, asked = { key: conversation.key, action, names, between }, name = JSON.stringify(asked);
    if (this.underWay.has(name)) return;
    this.underWay.add(name);
    this.startRange(null);
    await this.inTurn(async () => {
      const preview = await call("preview", asked);
      if (preview.ask || unsure) {
        conversation.dropKeys();
        if (conversation.closed || !(await confirmed(question, VERBS[action], preview))) return;
      }
      const { text, done, cut } = await conversation.change(() => call(action, asked));
      this.lastCut = cut ?? this.lastCut;
      const back = cut && el("button", { click: () => this.steer("undo", [cut], "Undo this snip?") }, "Undo");
      if (!conversation.closed) toast(text, { bad: !done, action: back });
    }).finally(() => this.underWay.delete(name));
  }

  snip(uuid) {
    return this.steer("snip", [uuid], "Snip this round?");
  }

  snipUpTo(uuid) {
    const { anchor } = this.conversation.scrollback;
    return anchor ? this.steer("snip", [anchor, uuid], "Snip this range?", { between: true }) : this.snip(uuid);
  }

  pin(uuid, pinned) {
    return this.steer(pinned ? "pin" : "unpin", [uuid], `${pinned ? "Pin" : "Unpin"} this round?`);
  }

  // The user knows the snip that they made here last, without pointing at it.
  undo(cut, guessed = false) {
    const unsure = guessed && cut.uuid !== this.lastCut;
    return this.steer("undo", [cut.uuid], `Undo cut ${cut.id}, made by ${cut.by}?`, { unsure });
  }

  undoLatest() {
    const cut = this.conversation.outline.cuts.findLast(inForce);
    return cut ? this.undo(cut, true) : toast("There is no cut to undo.", { bad: true });
  }

  // A range is armed for exactly as long as its bar shows. Any other action ends it.
  startRange(row) {
    const { scrollback } = this.conversation;
    if (!row && !scrollback.anchor) return;
    scrollback.anchor = row?.uuid;
    $("range").hidden = !row;
    $("range-start").textContent = scrollback.contents.get(row?.key)?.id;
    return scrollback.redraw();
  }
}
