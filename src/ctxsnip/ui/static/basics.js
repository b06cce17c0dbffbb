// Elements, figures and calls. Text only ever enters the page as text nodes; the policy forbids any other way.

export const $ = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value != null && value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.flat().filter((child) => child != null && child !== false && child !== ""));
  return node;
}

export const el = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const ICONS = {
  snip: "M6 4.5a2 2 0 1 1-4 0 2 2 0 0 1 4 0M6 11.5a2 2 0 1 1-4 0 2 2 0 0 1 4 0M5.6 5.7 14 12.5M5.6 10.3 14 3.5",
  pin: "M5 2h6M6 2v4.5L3.5 10h9L10 6.5V2M8 10v4.5",
  undo: "M5.5 3 2.5 6l3 3M2.5 6h7a3.5 3.5 0 0 1 0 7H7",
  range: "M5.5 2.5h-3v11h3M10.5 2.5h3v11h-3",
  right: "m6 3.5 4.5 4.5L6 12.5",
  up: "M3.5 10 8 5.5l4.5 4.5",
  down: "M3.5 6 8 10.5 12.5 6",
  theme: "M13.5 9.5A6 6 0 0 1 6.5 2.5a6 6 0 1 0 7 7",
};
export const icon = (name) =>
  svg("svg", { class: `icon ${name}`, viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: ICONS[name] }));

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const whole = new Intl.NumberFormat("en");
export const tokens = (number) => compact.format(number).replace("K", "k");
export const count = (number, noun, plural = `${noun}s`) => `${whole.format(number)} ${number === 1 ? noun : plural}`;
export const dollars = (amount) => `$${amount.toFixed(amount && amount < 0.01 ? 4 : 2)}`;
export const sign = (gain) => (gain > 0 ? "gain" : gain < 0 ? "loss" : "");

// An error with a `status` is the server's answer. One without means that it could not be reached.
export async function call(name, asked = {}) {
  const response = await fetch(`api/${name}`, { method: "POST", body: JSON.stringify(asked) });
  if (response.ok) return response.json();
  const cause = response.status === 403 ? "Open the address that ctxsnip printed last." : "ctxsnip failed. Its terminal says why.";
  const answer = await response.json().catch(() => ({ error: cause }));
  throw Object.assign(new Error(answer.error), { status: response.status });
}

// Return a function that starts each piece of work once the one before it has ended.
export function turns() {
  let last = Promise.resolve();
  return (work) => (last = last.then(work, work));
}

let toastTimer;
export function toast(text, { bad = false, action = null } = {}) {
  const box = $("toast");
  box.replaceChildren(...(text ? [el("div", { class: bad ? "bad" : null }, el("span", {}, text), action)] : []));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => box.replaceChildren(), 9000);
}

// Make `parent` hold these children, and leave alone those that it holds already: they keep focus and selection.
export function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}
