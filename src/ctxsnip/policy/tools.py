"""What each tool does: as the user declares, or as the client that it belongs to documents.

A name alone says too little: `drop_view` changes something, and `ask_knowledge_base` asks nobody. So any other tool is
taken to have side effects.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Literal

from ctxsnip.core.options import Options, ToolKind, by_glob

# "shows" gives a file or a page, and "finds" says where something is. "replaces" writes all of a file. An "editor" does
# what its `command` says. "lasting" and "list" are explained at `actions.Kind`.
Role = Literal["shows", "finds", "replaces", "editor", "shell", "lasting", "list", "report", "read", "write"]

# Edits and patches are known by their arguments.
_CLIENTS: dict[str, dict[Role, str]] = {
    "Claude Code": {
        "shows": "Read NotebookRead WebFetch ReadMcpResourceTool",
        "finds": "Grep Glob LS LSP WebSearch ToolSearch ListMcpResourcesTool ListAgents CronList",
        "replaces": "Write",
        "shell": "Bash PowerShell",
        "lasting": "Skill AskUserQuestion TaskCreate TaskUpdate TaskList TaskGet",
        "list": "TodoWrite EnterPlanMode ExitPlanMode",
        "report": "Agent Task TaskOutput",
    },
    "Codex": {
        "shows": "read_file view_image read_mcp_resource",
        "finds": "grep_files list_dir web_search tool_search list_mcp_resources list_agents",
        "shell": "exec exec_command shell shell_command local_shell",
        "lasting": "request_user_input request_user_input_async",
        "list": "update_plan",
        "report": "wait wait_agent spawn_agent close_agent resume_agent followup_task",
    },
    "OpenCode and pi": {
        "shows": "read webfetch",
        "finds": "grep glob list ls find lsp websearch codesearch",
        "replaces": "write",
        "shell": "bash",
        "lasting": "skill question",
        "list": "todowrite todoread",
        "report": "task",
    },
    "Qwen Code": {
        "shows": "read_many_files web_fetch",
        "finds": "list_directory grep_search",
        "replaces": "write_file",
        "shell": "run_shell_command",
        "list": "todo_write exit_plan_mode",
        "report": "agent",
    },
    "Cline and Roo Code": {
        "finds": "list_files search_files list_code_definition_names",
        "replaces": "write_to_file",
        "shell": "execute_command",
        "list": "update_todo_list",
        "report": "new_task",
    },
    "deepagents": {"shell": "execute", "list": "write_todos"},
    "Anthropic's API": {"editor": "str_replace_based_edit_tool str_replace_editor memory"},
}
_KNOWN = {name: role for client in _CLIENTS.values() for role, names in client.items() for name in names.split()}
_CODEX_NAMESPACE = re.compile(r"^(?:collaboration|multi_agent\w*)\.")
_READING = ("shows", "finds")
# With one of these, a client declares most other tools only once the model has asked for them.
LOADERS = ("ToolSearch", "tool_search")


def role_of(tool: str, declared: Mapping[str, ToolKind]) -> Role:
    known = _KNOWN.get(_CODEX_NAMESPACE.sub("", tool), "write")
    match by_glob(declared, tool) if declared else None:
        case "read":
            return known if known in _READING else "read"
        case "write":
            return known if known == "replaces" else "write"
    return known


def unmatched(options: Options, tools: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield each glob that matches none of these tools, with the option that holds it."""
    for option, globs in (("tool_kinds", options.tool_kinds), ("keep_tools", options.keep_tools)):
        yield from ((option, glob) for glob in globs if not any(fnmatchcase(tool, glob) for tool in tools))
