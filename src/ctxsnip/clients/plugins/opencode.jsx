/** @jsxImportSource @opentui/solid */
// ctxsnip in OpenCode, as a plugin of its terminal interface. Nothing here reaches the model.

import { writeFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { createEffect, createSignal } from "solid-js";

const TICK_MS = 2000;
const GLANCE_MS = 5000;
const COMMAND_MS = 120000;
const TOAST_MS = 8000;
const COMMAND = /^\/ctxsnip(?:\s+(.*))?$/s;
const GONE = "The proxy does not answer. `ctxsnip doctor` checks the set-up.";

async function tui(api) {
  const file = process.env.CTXSNIP_OPENCODE_PLUGIN || new URL("address.json", import.meta.url);
  const address = JSON.parse(await readFile(file, "utf8"));
  const [status, setStatus] = createSignal({});
  const session = () => (api.route.current.name === "session" ? api.route.current.params.sessionID : "");
  let glancing = false;

  async function ask(command) {
    const asked = { client: "opencode", session: session(), folder: api.state.path.directory, command };
    const response = await fetch(`${address.url}/ctxsnip/plugin`, {
      method: "POST",
      headers: { "x-ctxsnip-secret": address.secret },
      body: JSON.stringify({ ...asked, warns: address.warns }),
      signal: AbortSignal.timeout(command === undefined ? GLANCE_MS : COMMAND_MS),
    });
    if (!response.ok) throw new Error(`The proxy answered ${response.status}.`);
    const answer = await response.json();
    if (answer.news.length) api.ui.toast({ title: "ctxsnip", message: answer.news.join("\n"), duration: TOAST_MS });
    setStatus({ [asked.session]: answer.status });
    return answer.text;
  }

  async function glance() {
    if (glancing || !session()) return;
    glancing = true;
    await ask().catch(() => setStatus({ [session()]: "no answer from the proxy" }));
    glancing = false;
  }

  async function run(command) {
    const message = await ask(command).catch(() => GONE);
    api.ui.dialog.replace(() => <api.ui.DialogAlert title="ctxsnip" message={message} />);
    api.ui.dialog.setSize("xlarge");
  }

  api.keymap.registerLayer({
    commands: [
      {
        namespace: "palette",
        name: "ctxsnip.status",
        title: "ctxsnip",
        desc: "See and steer what ctxsnip cuts from this conversation",
        slashName: "ctxsnip",
        run: () => run(""),
      },
    ],
  });

  // A plugin's slash command takes no arguments: with any, OpenCode would send the line to the model.
  api.keymap.intercept("key", (key) => {
    const editor = api.renderer.currentFocusedEditor;
    if (key.event.name !== "return" || api.ui.dialog.open || !editor) return;
    const typed = COMMAND.exec(editor.plainText.trim());
    if (!typed) return;
    key.consume();
    editor.clear();
    void run(typed[1] ?? "");
  });

  api.slots.register({
    slots: {
      app_bottom: () => (
        <box visible={Boolean(status()[session()])} height={1} flexShrink={0} paddingLeft={2}>
          <text fg={api.theme.current.textMuted} wrapMode="none">{`ctxsnip: ${status()[session()]}`}</text>
        </box>
      ),
    },
  });

  // Only a plugin of the server could set a shell's variables, and any such plugin delays OpenCode's start. So a file
  // tells `!ctxsnip undo` its conversation. While another is at work too, a shell could be of either.
  if (process.env.CTXSNIP_OPENCODE_PLUGIN) {
    const [working, setWorking] = createSignal([]);
    api.event.on("session.status", ({ properties: { sessionID, status } }) =>
      setWorking((ids) => [...ids.filter((id) => id !== sessionID), ...(status.type === "idle" ? [] : [sessionID])]),
    );
    createEffect(() => {
      const shown = session();
      const only = working().every((id) => id === shown) ? shown : "";
      try {
        writeFileSync(`${file}.${process.pid}`, only);
      } catch {} // the command then asks for an id
    });
  }

  const timer = setInterval(glance, TICK_MS);
  api.lifecycle.onDispose(() => clearInterval(timer));
  api.event.on("session.idle", glance);
}

export default { id: "ctxsnip", tui };
