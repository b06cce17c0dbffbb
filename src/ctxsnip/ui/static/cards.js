// The three kinds of row: a round, a fold over removed rounds, and a cut. A button names its action in `data-do`.

import { count, el, icon, tokens } from "./basics.js";

const SPEAKERS = { user: "You", assistant: "Model", system: "System", tool: "Tool", ctxsnip: "ctxsnip" };
const FATES = { client: "replaced by the client’s summary", branch: "rewound or retried" };
const LABELS = { thinking: "Thinking", instructions: "Instructions", result: "Result", media: "Attachment", other: "Other" };
const MOST_MARKS = 300;
const clock = new Intl.DateTimeFormat(undefined, { hour: "numeric", minute: "2-digit" });

const button = (action, picture, label, more = {}) =>
  el("button", { class: "quiet", "data-do": action, ...more }, picture && icon(picture), label);

function marked(text, query) {
  if (!query) return [text];
  const pattern = new RegExp(query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "gi");
  const nodes = [];
  let end = 0;
  for (const match of text.matchAll(pattern)) {
    nodes.push(text.slice(end, match.index), el("mark", {}, match[0]));
    end = match.index + match[0].length;
    if (nodes.length > MOST_MARKS * 2) break;
  }
  return [...nodes, text.slice(end)];
}

function body(part, tag, { query, whole }) {
  const rest = count(part.more, "more character");
  return el(tag, { class: `text${part.failed ? " failed" : ""}${part.inView ? " kept" : ""}` },
    marked(part.text, query),
    part.more > 0 && (whole ? el("i", {}, ` … ${rest}: see ctxsnip recall`) : button("whole", null, `Show ${rest}`)));
}

// A call with its results, or anything else that is read only on request.
function folded(parts, name, look) {
  const [first] = parts, results = parts.filter((part) => part.kind === "result");
  const lines = results.reduce((sum, part) => sum + part.lines, 0);
  const hit = look.query && parts.some((part) => part.text.toLowerCase().includes(look.query.toLowerCase()));
  return el("details", { class: first.kind, open: Boolean(hit) },
    el("summary", {}, icon("right"), el("b", {}, marked(name, look.query)), el("code", {}, first.gist),
      parts.some((part) => part.failed) && el("span", { class: "badge loss" }, "failed"),
      results.length > 0 && el("span", { class: "size" }, count(lines, "line"))),
    parts.filter((part) => part.text).map((part) => body(part, "pre", look)));
}

function contents(parts, look) {
  const groups = [], calls = new Map();
  for (const part of parts) {
    if (part.kind !== "call" && calls.has(part.call)) calls.get(part.call).push(part);
    else if (part.text || part.kind !== "thinking") groups.push([part]);
    if (part.kind === "call" && part.call) calls.set(part.call, groups.at(-1));
  }
  return groups.map((group) => {
    const [part] = group;
    if (part.output) return folded(group, part.kind === "result" ? "Tool output" : "Tool attachment", look);
    if (part.kind !== "text") return folded(group, part.kind === "call" ? part.name : LABELS[part.kind], look);
    if (part.side === "system") return folded(group, LABELS.instructions, look);
    const aside = part.side !== parts[0].side && el("b", { class: "aside" }, SPEAKERS[part.side]);
    return [aside, body(part, "p", look)];
  }).flat();
}

export function roundRow(row, content, look) {
  const side = content.speaker;
  const time = Date.parse(content.time);
  const ours = row.uuid && !(row.removedBy in FATES);
  const pin = row.pinned ? ["unpin", "Unpin"] : ["pin", row.removedBy || row.cleared ? "Bring back and pin" : "Pin"];
  const classes = ["round", side, row.removedBy && "removed", row.pinned && "pinned", look.anchor && "anchor"];
  return el("article", { class: classes.filter(Boolean).join(" "), "aria-label": `${SPEAKERS[side]} ${content.id}` },
    el("header", {},
      el("b", { class: "speaker" }, SPEAKERS[side]),
      el("code", {}, content.id),
      !Number.isNaN(time) && el("time", { title: new Date(time).toLocaleString() }, clock.format(time)),
      el("span", {}, `${tokens(row.tokens)} tokens`),
      row.pinned && el("span", { class: "badge" }, icon("pin"), "pinned"),
      row.removedBy ? el("span", { class: "badge cut" }, "removed") : row.cleared && el("span", { class: "badge cut" }, "result cleared"),
      ours && el("span", { class: "actions" },
        !row.removedBy && button("range", "range", "Range", { title: "Start a range here (x)", "aria-pressed": `${look.anchor}` }),
        !row.removedBy && button("snip", "snip", "Snip", { title: "Snip (s)" }),
        button(pin[0], "pin", pin[1], { title: `${pin[1]} (p)` }))),
    contents(content.parts, look));
}

export function foldRow(row) {
  const fate = FATES[row.removedBy] ?? (row.cut ? `removed by ${row.cut.by}` : "removed");
  return el("article", { class: "fold", "aria-label": `${count(row.messages, "message")} ${fate}` },
    el("button", { class: "quiet toggle", "data-do": "toggle", "aria-expanded": `${row.open}` },
      icon("right"), el("b", {}, count(row.messages, "message")), el("span", {}, `${fate} · ${tokens(row.tokens)} tokens`),
      row.cut && el("code", {}, row.cut.id)),
    row.cut && button("undo", "undo", "Undo cut", { title: `Undo all of cut ${row.cut.id} (u)` }));
}

export function cutRow({ cut }) {
  const extent = [
    cut.messages_removed > 0 && `${count(cut.messages_removed, "message")} removed`,
    cut.results_cleared > 0 && `${count(cut.results_cleared, "result")} cleared`,
    `${tokens(Math.max(0, cut.tokens_freed))} tokens freed`,
    cut.thinking_dropped > 0 && `${tokens(cut.thinking_dropped)} of them thinking`,
  ];
  return el("article", { class: `boundary${cut.undone ? " undone" : ""}`, "aria-label": `Cut ${cut.id}` },
    icon("snip"),
    el("div", {},
      el("p", {}, el("b", {}, `Cut by ${cut.by}`), el("code", {}, cut.id), extent.filter(Boolean).join(" · ")),
      el("p", { class: "why" }, cut.reason, !cut.undone && cut.request == null && " · applies from the next request"),
      cut.summary && el("details", {}, el("summary", {}, icon("right"), el("b", {}, "Summary")), el("pre", { class: "text" }, cut.summary))),
    cut.undone ? el("span", { class: "badge" }, "undone") : [button("reveal", null, "Show"), button("undo", "undo", "Undo", { title: "Undo (u)" })]);
}
