// The three kinds of row: a round, a fold over removed rounds, and a cut. A button names its action in `data-do`.

import { count, el, icon, tokens } from "./basics.js";
import { inForce } from "./rows.js";

const SPEAKERS = { user: "You", assistant: "Model", system: "System", tool: "Tool", ctxsnip: "ctxsnip" };
const FATES = { client: "replaced by the client’s summary", branch: "rewound or retried" };
const LABELS = { thinking: "Thinking", instructions: "Instructions", result: "Result", media: "Attachment" };
const STATES = { undone: "undone", compacted: "since compacted", rewound: "since rewound" };
const AFTER_TURN = "once this turn has ended";
const MOST_MARKS = 300;
const clock = new Intl.DateTimeFormat(undefined, { hour: "numeric", minute: "2-digit" });

const button = (action, picture, label, more = {}) =>
  el("button", { class: "quiet", "data-do": action, ...more }, picture && icon(picture), label);

// What a call was about. Where there is no room for all of a path, the folder gives way and not the file's name.
export const gist = ([lead, file]) =>
  el("code", { class: "gist", title: file && lead + file }, el("span", {}, lead), file && el("span", {}, file));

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

// Whether the model no longer gets this part of a round. A cut that waits has taken nothing yet.
const isGone = (part, look) => (part.kind === "thinking" && look.lostThinking) || (!part.inView && !look.waits);

function body(part, tag, look) {
  const { query, whole } = look, rest = count(part.more, "more character");
  return el(tag, { class: `text${part.failed ? " failed" : ""} ${isGone(part, look) ? "gone" : "kept"}` },
    marked(part.text, query),
    part.more > 0 && (whole ? el("i", {}, ` … ${rest}: see ctxsnip recall`) : button("whole", null, `Show ${rest}`)));
}

// A call with its results, or anything else that is read only on request.
function folded(parts, name, look) {
  const [first] = parts, results = parts.filter((part) => part.kind === "result");
  const lines = results.reduce((sum, part) => sum + part.lines, 0);
  const hit = look.query && parts.some((part) => part.text.toLowerCase().includes(look.query.toLowerCase()));
  const gone = !look.removed && parts.some((part) => isGone(part, look));
  return el("details", { class: `${first.kind}${gone ? " gone" : ""}`, open: Boolean(hit), "data-part": first.key },
    el("summary", {}, icon("right"), el("b", {}, marked(name, look.query)), gist(first.gist),
      gone && el("span", { class: "badge cut", title: "The model no longer gets this" }, first.kind === "thinking" ? "dropped" : "cleared"),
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
    if (part.kind !== "text") return folded(group, LABELS[part.kind] ?? (part.name || "Other"), look);
    if (part.side === "system") return folded(group, LABELS.instructions, look);
    const aside = part.side !== parts[0].side && el("b", { class: "aside" }, SPEAKERS[part.side]);
    return [aside, body(part, "p", look)];
  }).flat();
}

function fate({ uuid, removedBy, cut, returning }) {
  const badge = (text) => cut
    ? el("button", { class: "badge cut", "data-do": "why", title: `Go to cut ${cut.id} (w)` }, text)
    : el("span", { class: "badge cut" }, text);
  if (returning) return badge(`back ${AFTER_TURN}`);
  if (cut?.waits) return badge(`goes ${AFTER_TURN}`);
  return removedBy ? badge("removed") : cut && badge(uuid ? "result cleared" : `cut ${cut.id}`);
}

function header(row, content, anchor) {
  const time = Date.parse(content.time);
  const ours = row.uuid && !(row.removedBy in FATES);
  const pin = row.pinned ? ["unpin", "Unpin"] : ["pin", row.cut ? "Bring back and pin" : "Pin"];
  return el("header", {},
    el("b", { class: "speaker" }, SPEAKERS[content.speaker]),
    el("code", {}, content.id),
    !Number.isNaN(time) && el("time", { title: new Date(time).toLocaleString() }, clock.format(time)),
    el("span", {}, `${tokens(row.tokens)} tokens`),
    row.pinned && el("span", { class: "badge" }, icon("pin"), "pinned"),
    fate(row),
    ours && el("span", { class: "actions" },
      !row.removedBy && button("range", "range", "Range", { title: "Start a range here (x)", "aria-pressed": `${anchor === row.uuid}` }),
      !row.removedBy && button("snip", "snip", anchor ? "Snip to here" : "Snip", { title: "Snip (s)" }),
      button(pin[0], "pin", pin[1], { title: `${pin[1]} (p)` })));
}

function roundRow(row, content, { query, anchor }) {
  const look = { query, whole: content.whole, lostThinking: row.lostThinking, removed: row.removedBy, waits: row.cut?.waits };
  return {
    classes: ["round", content.speaker, row.removedBy && !look.waits && "removed", row.pinned && "pinned", anchor && anchor === row.uuid && "anchor"],
    label: `${SPEAKERS[content.speaker]} ${content.id}`,
    pieces: [
      [[row, content.stamp, anchor], () => header(row, content, anchor)],
      [[content.stamp, look], () => el("div", {}, contents(content.parts, look))],
    ],
  };
}

function foldRow({ messages, tokens: size, removedBy, cut, open }) {
  const fate = FATES[removedBy] ?? (cut?.waits ? `to go ${AFTER_TURN}` : cut ? `removed by ${cut.by}` : "removed");
  const make = () => el("div", {},
    el("button", { class: "quiet toggle", "data-do": "toggle", "aria-expanded": `${Boolean(open)}` },
      icon("right"), el("b", {}, count(messages, "message")), el("span", {}, `${fate} · ${tokens(size)} tokens`),
      cut && el("code", {}, cut.id)),
    cut && button("why", null, "Why", { title: `${cut.reason} (w)` }),
    cut && inForce(cut) && button("undo", "undo", "Undo cut", { title: `Undo all of cut ${cut.id} (u)` }));
  return { classes: ["fold"], label: `${count(messages, "message")} ${fate}`, pieces: [[[messages, tokens(size), fate, cut, open], make]] };
}

function cutRow({ cut }, _, { query }) {
  const waits = cut.waits && inForce(cut), moved = cut.tokens_freed < 0 ? "added" : waits ? "to be freed" : "freed";
  const extent = [
    cut.messages_removed > 0 && `${count(cut.messages_removed, "message")} ${waits ? "to go" : "removed"}`,
    cut.results_cleared > 0 && `${count(cut.results_cleared, "result")} ${waits ? "to be cleared" : "cleared"}`,
    `${tokens(Math.abs(cut.tokens_freed))} tokens ${moved}`,
    cut.thinking_dropped > 0 && `${tokens(cut.thinking_dropped)} ${cut.thinking_dropped > cut.tokens_freed ? "of thinking dropped" : "of them thinking"}`,
  ];
  const when = inForce(cut) && cut.request == null && ` · applies ${waits ? AFTER_TURN : "from the next request"}`;
  const summary = { kind: "summary", key: "summary", text: cut.summary, gist: [], inView: true };
  const make = () => el("div", {},
    icon("snip"),
    el("div", {},
      el("p", {}, el("b", {}, `Cut by ${cut.by}`), el("code", {}, marked(cut.id, query)), extent.filter(Boolean).join(" · ")),
      el("p", { class: "why" }, cut.reason, when),
      cut.summary && folded([summary], "Summary", { query })),
    cut.first != null && button("reveal", null, "Show"),
    inForce(cut)
      ? button("undo", "undo", "Undo", { title: "Undo (u)" })
      : el("span", { class: "badge" }, STATES[cut.state], cut.waits && cut.request != null && ` ${AFTER_TURN}`));
  return { classes: ["boundary", !inForce(cut) && "undone"], label: `Cut ${cut.id}`, pieces: [[[cut, query], make]] };
}

// Bring a row's element up to date. Each piece is made again only if what it is made from has changed, so that a new
// figure in a header takes neither the reader's selection nor their place in a result.
export function draw(node, row, content, look) {
  const { classes, label, pieces } = { round: roundRow, fold: foldRow, cut: cutRow }[row.kind](row, content, look);
  const className = [...classes, row.key === look.found && "found"].filter(Boolean).join(" ");
  Object.assign(node, { row, className, ariaLabel: label });
  pieces.forEach(([from, make], index) => {
    const signature = JSON.stringify(from), old = node.children[index];
    if (!old) node.append(Object.assign(make(), { signature }));
    else if (old.signature !== signature) old.replaceWith(Object.assign(make(), { signature }));
  });
}

// The parts of a row that are open, each with how far its texts are scrolled.
export const unfoldedIn = (node) => [...node.querySelectorAll("details[open]")]
  .map((part) => [part.dataset.part, [...part.querySelectorAll("pre")].map((text) => text.scrollTop)]);

export function unfoldAgain(node, unfolded) {
  const scrolled = new Map(unfolded);
  for (const part of node.querySelectorAll("details")) {
    const tops = scrolled.get(part.dataset.part);
    if (!tops) continue;
    part.open = true;
    part.querySelectorAll("pre").forEach((text, index) => text.scrollTop !== tops[index] && (text.scrollTop = tops[index]));
  }
}
