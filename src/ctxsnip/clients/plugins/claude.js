// ctxsnip in Claude Code, as a mod. It runs inside the client, so nothing here starts a process or calls the model.

const TICK_MS = 1000;
// While no turn runs, only a command or the page changes anything.
const IDLE_TICKS = 5;
const GLANCE_MS = 5000;
const COMMAND_MS = 120000;
const GONE = "the proxy does not answer. `ctxsnip doctor` checks the set-up.";
const BYPASSED = "this session does not pass through ctxsnip: it has another base URL.";

let address;
let status = "";
let session = "";
let interactive = false;
let working = false;
let glancing = false;
let ticks = 0;

const isOn = (value) => /^(1|true|yes|on)$/i.test((value ?? "").trim());

async function isOurs($) {
  address ??= JSON.parse(await $.fs.read(`${$.plugin.root}/address.json`));
  let base = await $.env.get("ANTHROPIC_BASE_URL");
  if (isOn(await $.env.get("CLAUDE_CODE_USE_VERTEX"))) base = await $.env.get("ANTHROPIC_VERTEX_BASE_URL");
  if (isOn(await $.env.get("CLAUDE_CODE_USE_BEDROCK"))) base = await $.env.get("ANTHROPIC_BEDROCK_BASE_URL");
  base ??= "";
  return base === address.url || base.startsWith(`${address.url}/`);
}

async function ask($, command) {
  const asked = { client: "claude", session: await $.session.id(), folder: await $.session.cwd(), command };
  const response = await $.http.fetch(`${address.url}/ctxsnip/plugin`, {
    method: "POST",
    headers: { "x-ctxsnip-secret": address.secret },
    body: JSON.stringify({ ...asked, warns: address.warns }),
    timeoutMs: command === undefined ? GLANCE_MS : COMMAND_MS,
  });
  if (!response.ok) throw new Error(`The proxy answered ${response.status}.`);
  const answer = JSON.parse(response.text);
  for (const line of answer.news) $.ui.log(line);
  showStatus($, answer.status);
  return answer.text;
}

function showStatus($, text) {
  if (text === status) return;
  status = text;
  $.ui.invalidate("ui.render");
}

async function glance($) {
  if (glancing) return;
  glancing = true;
  try {
    if (await isOurs($)) await ask($);
    else showStatus($, "");
  } catch {
    showStatus($, "no answer from the proxy");
  } finally {
    glancing = false;
  }
}

async function tick($) {
  const before = session;
  session = await $.session.id(); // /clear and /resume change it
  if (working || session !== before || ++ticks % IDLE_TICKS === 0) await glance($);
}

async function run($, command) {
  try {
    return (await isOurs($)) ? await ask($, command) : BYPASSED;
  } catch {
    return GONE;
  }
}

export function register(on) {
  on("session.start", async ($, e, next) => {
    await $.command.register({
      name: "ctxsnip",
      description: "See and steer what ctxsnip cuts from this conversation",
      argumentHint: "[status | cuts | undo | pin | unpin | snip | pause | resume | help]",
      immediate: true,
    });
    interactive = e.isInteractive;
    if (interactive) $.clock.every(TICK_MS, () => tick($));
    return next(e);
  });

  on("command.run", { command: "ctxsnip" }, async ($, e) => {
    const text = await run($, e.args);
    if (!interactive) return { text, isTextDisplayOnly: true };
    // An answer given as text, even for display only, would send the typed command to the model with the next prompt.
    for (const line of text.split("\n")) $.ui.log(line);
    return {};
  });

  on("turn.start", ($, e, next) => {
    if (e.agentId === undefined) working = true;
    return next(e);
  });

  on("turn.complete", ($, e, next) => {
    if (e.agentId === undefined && interactive) {
      working = false;
      void glance($);
    }
    return next(e);
  });

  on("ui.render", { component: "StatusLine" }, async ($, e, next) => {
    if (!status || e.props.text !== null || (await $.settings.read()).statusLine) return next(e);
    return next({ ...e, props: { ...e.props, text: `ctxsnip: ${status}` } });
  });
}
