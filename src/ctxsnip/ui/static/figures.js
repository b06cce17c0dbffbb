// The column of figures: totals, the two charts, and what fills the context.

import { $, count, dollars, el, icon, sign, tokens } from "./basics.js";
import { gist } from "./cards.js";
import { Chart } from "./chart.js";
import { inForce } from "./rows.js";

const KINDS = {
  results: "Tool results", head: "System prompt and tools", instructions: "Instructions", typed: "What you typed",
  replies: "Replies", thinking: "Thinking", calls: "Tool calls", media: "Images and files", notices: "Added by ctxsnip",
};
const MOST_TOOLS = 3;
const sentence = (words) => `${words[0].toUpperCase()}${words.slice(1)}.`;

export class Figures {
  constructor({ goToRequest, goToRound, snip }) {
    Object.assign(this, { goToRound, snip });
    const tick = (amount) => `$${amount >= 1 && amount < 100 && amount % 1 ? amount.toFixed(2) : tokens(amount)}`;
    this.context = new Chart($("context-chart"), { format: tokens, tick: tokens, ticks: 4, choose: goToRequest });
    this.cost = new Chart($("cost-chart"), { format: dollars, tick, ticks: 3, choose: goToRequest });
  }

  show(outline, model) {
    const { totals, chart, gain } = outline;
    const tile = (name, value, note, kind) =>
      el("div", {}, el("dt", {}, name), el("dd", { class: `value ${kind ?? ""}` }, value), el("dd", {}, note));
    const amount = (value) => (totals.priced ? dollars(value) : tokens(value));
    const without = totals.priced ? totals.dollars_without : totals.prompt_tokens_without;
    const verb = (totals.shadow ? ["Would save", "Would lose"] : ["Saved", "Lost"])[+(gain < 0)];
    $("tiles").replaceChildren(
      tile("Context", tokens(outline.context), model ? `of ${tokens(model.window)} tokens` : "tokens"),
      totals.priced
        ? tile("Cost", dollars(totals.dollars), count(totals.requests, "request"))
        : tile("Tokens sent", tokens(totals.prompt_tokens), count(totals.requests, "request")),
      tile(verb, amount(Math.abs(gain)),
        without ? `${Math.round((100 * Math.abs(gain)) / without)}% of ${amount(without)}` : "so far", sign(gain)),
    );
    $("cost-title").hidden = $("cost-chart").hidden = !totals.priced;
    this.context.show(chart.tokens, outline.cuts.filter((cut) => inForce(cut) || cut.request != null));
    this.cost.show(chart.dollars);
    const waiting = outline.waiting ? [`Not counted until this turn has ended: ${count(outline.waiting, "change")} of yours.`] : [];
    $("besides").replaceChildren(...[...waiting, ...outline.besides.map(sentence), ...outline.stopped].map((text) => el("li", {}, text)));
    $("estimate").textContent = [
      totals.shadow ? "Shadow mode: nothing is changed, and “with” is an estimate." : "“Without” is an estimate.",
      totals.compactions_avoided > 0 ? "It falls where the client would have compacted." : "",
      totals.priced ? "Costs are at list prices." : totals.requests ? "This model has no known price." : "",
    ].join(" ");
    if (model !== this.model || !model) this.fill((this.model = model));
  }

  fill(model) {
    $("largest-section").hidden = !model?.largest.length;
    if (!model) return $("breakdown").replaceChildren(el("p", { class: "note" }, "Reading…"));
    const kinds = new Map();
    for (const [kind, , size] of model.breakdown) kinds.set(kind, (kinds.get(kind) ?? 0) + size);
    const sorted = [...kinds].sort((one, other) => other[1] - one[1]);
    const whole = sorted.reduce((sum, [, size]) => sum + size, 0) || 1;
    const tools = model.breakdown.filter(([kind, tool]) => kind === "results" && tool).slice(0, MOST_TOOLS);
    const share = (size) => (size / whole < 0.005 ? "<1%" : `${Math.round((100 * size) / whole)}%`);
    const line = (kind, name, size) =>
      el("li", { class: kind }, el("span", {}, name), el("b", {}, tokens(size)), el("span", {}, share(size)));
    const bar = sorted.map(([kind, size]) => {
      const part = el("span", { class: kind, title: KINDS[kind] });
      part.style.flexGrow = size;
      return part;
    });
    $("breakdown").replaceChildren(
      el("div", { class: "bar", "aria-hidden": "true" }, bar),
      el("ul", {}, sorted.flatMap(([kind, size]) => [
        line(kind, KINDS[kind], size),
        ...(kind === "results" ? tools.map(([, tool, part]) => line("tool", tool, part)) : []),
      ])),
    );

    const largest = JSON.stringify(model.largest);
    if (largest === this.largest) return;
    this.largest = largest;
    const focused = document.activeElement.closest("#largest li")?.firstChild.dataset.round;
    $("largest").replaceChildren(...model.largest.map((round) =>
      el("li", {},
        el("button", { class: "quiet go", "data-round": round.key, title: "Go to this round", click: () => this.goToRound(round.key) },
          el("b", { title: round.name }, round.name), gist(round.gist), el("span", {}, tokens(round.tokens)),
          round.thinking > 0 && el("span", { class: "also", title: "Later thinking that a snip here would drop too" }, `+${tokens(round.thinking)} thinking`)),
        el("button", { class: "quiet", title: "Snip", "aria-label": `Snip ${round.name} ${round.gist.join("")}`, click: () => this.snip(round.uuid) },
          icon("snip")))));
    // The focus stays with its round, and never passes to the scissors of another.
    if (focused) ($("largest").querySelector(`[data-round="${CSS.escape(focused)}"]`) ?? $("largest")).focus({ preventScroll: true });
  }
}
