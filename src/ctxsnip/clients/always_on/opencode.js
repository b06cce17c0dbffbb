// Written by `ctxsnip enable opencode`, and deleted by `ctxsnip disable`.
// It sends each request to a model through ctxsnip's proxy. Whenever that is not there, OpenCode works as without it.
import { execFile } from "node:child_process"

const SETUP = {}
const MARK = "x-ctxsnip-ask"
const MOST_REMEMBERED = 200

// Resolves to the hook's answer. Or to nothing, and then `warn` is told why.
function hook(role, event, warn) {
  return new Promise((resolve) => {
    const [program, ...args] = SETUP.start
    const child = execFile(program, [...args, role, String(process.pid)], (error, out, why) => {
      if (error?.code === 2 && why.startsWith("ctxsnip: ")) warn(`${why.trim()}\nOpenCode goes on without it.`)
      try {
        resolve(error ? undefined : JSON.parse(out))
      } catch {
        resolve()
      }
    })
    child.stdin.on("error", () => {}).end(JSON.stringify(event))
  })
}

// By mark: what the hook is told of a prompt, and its answer for each provider's address.
const prompts = new Map()
let direct

// Only the request itself shows for certain where it is going, so no key can be sent to another provider.
async function throughProxy(input, options) {
  const headers = new Headers(options?.headers)
  const mark = headers.get(MARK)
  if (mark === null) return direct(input, options)
  headers.delete(MARK)
  const prompt = prompts.get(mark)
  const url = input instanceof Request ? undefined : new URL(input)
  if (!prompt || !url || url.username || url.password) return direct(input, { ...options, headers })
  const base = await (prompt.bases[url.origin] ??= hook("hook", { ...prompt.event, origin: url.origin }, prompt.show).then((answer) => {
    if (answer?.systemMessage) prompt.show(answer.systemMessage)
    return answer
  }))
  try {
    return await direct(base?.url ? base.url + url.pathname + url.search : input, { ...options, headers })
  } catch (error) {
    delete prompt.bases[url.origin] // so the next try starts the proxy again
    throw error
  }
}

export const Ctxsnip = async ({ client, directory }) => {
  let on = false
  let compaction
  // At the start there is no screen yet to show a warning on.
  let unsaid
  const show = (message) => client.tui.showToast({ body: { message, variant: "warning" } }).catch(() => {})
  return {
    async config(config) {
      // Under `ctxsnip run`, or with a proxy of the user's own, the tools are there already.
      if (config.mcp?.ctxsnip || !(await hook("headers", {}, (message) => (unsaid = message)))) return
      const permission = typeof config.permission === "string" ? { "*": config.permission } : config.permission
      const unset = Object.entries(SETUP.tools.permission).filter(([tool]) => !permission?.[tool])
      config.permission = { ...permission, ...Object.fromEntries(unset) }
      config.mcp = { ...config.mcp, ...SETUP.tools.mcp }
      compaction = config.compaction
      on = true
      if (!direct) {
        direct = globalThis.fetch
        globalThis.fetch = Object.assign(throughProxy, direct)
      }
    },
    // So that `ctxsnip undo` in a shell command knows its conversation.
    async "shell.env"({ sessionID }, { env }) {
      if (sessionID) env.CTXSNIP_OPENCODE_SESSION = sessionID
    },
    async "chat.headers"({ sessionID, message, model: { api, limit, providerID } }, output) {
      if (unsaid) show(unsaid)
      unsaid = undefined
      if (!on || !SETUP.packages.includes(api.npm) || SETUP.apart.some((name) => providerID.startsWith(name))) return
      const mark = encodeURIComponent(`${message.id} ${providerID} ${api.id}`)
      const event = { session_id: sessionID, cwd: directory, model: api.id, limit, compaction }
      if (!prompts.has(mark)) prompts.set(mark, { event, bases: {}, show })
      if (prompts.size > MOST_REMEMBERED) prompts.delete(prompts.keys().next().value)
      output.headers[MARK] = mark
    },
  }
}
