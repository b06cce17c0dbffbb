"""Claude Code's settings files, in the order in which they override each other and the environment."""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ctxsnip.clients import flags
from ctxsnip.clients.plan import Env, Start, Untouched

if TYPE_CHECKING:  # the codec is slow to import, and a hook waits for this module
    from ctxsnip.core.codec import Json

BASE_URL = "ANTHROPIC_BASE_URL"
# With one of these on, Claude Code ignores that base URL.
CLOUD_SWITCHES = {
    "CLAUDE_CODE_USE_MANTLE": "Amazon Bedrock's Mantle endpoint",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": "Claude Platform on AWS",
    "CLAUDE_CODE_USE_FOUNDRY": "Microsoft Foundry",
    "CLAUDE_CODE_USE_BEDROCK": "Amazon Bedrock",
    "CLAUDE_CODE_USE_VERTEX": "Google Vertex AI",
}
MANAGED = Path(
    {"darwin": "/Library/Application Support/ClaudeCode", "win32": "C:/Program Files/ClaudeCode"}.get(
        sys.platform, "/etc/claude-code"
    )
)


def config_folder(env: Env) -> Path:
    return Path(env.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude").absolute()


def global_file(env: Env) -> Path:
    """The file in which Claude Code keeps its own state, the user's MCP servers included."""
    return Path(env.get("CLAUDE_CONFIG_DIR") or Path.home()).absolute() / ".claude.json"


def is_on(value: str | None) -> bool:
    return (value or "").strip().lower() in ("1", "true", "yes", "on")


def is_on_a_cloud(env: Env) -> bool:
    return any(is_on(env.get(switch)) for switch in CLOUD_SWITCHES)


@dataclass(frozen=True)
class Layer:
    kind: str  # environment, global, user, project, local, flag, managed or remote
    name: str
    content: "Json"
    file: Path | None = None

    @cached_property
    def env(self) -> dict[str, str]:
        env = self.content.get("env")
        pairs = env.items() if isinstance(env, dict) else ()
        return {name: value if isinstance(value, str) else json.dumps(value) for name, value in pairs}


class Settings:
    def __init__(self, start: Start) -> None:
        self._folder = start.folder
        self.layers = [Layer("environment", "the environment", {"env": dict(start.env)}), *_layers(start)]
        self.env = {name: value for layer in self.layers for name, value in layer.env.items()}

    def setting(self, variable: str) -> list[Layer]:
        """Return the layers that set a variable. The last one wins."""
        return [layer for layer in self.layers if variable in layer.env]

    def of_kind(self, kind: str) -> Layer | None:
        return next((layer for layer in self.layers if layer.kind == kind), None)

    @property
    def trusted(self) -> bool:
        """Whether the user has told Claude Code to trust this folder."""
        state = self.of_kind("global")
        projects = (state and state.content.get("projects")) or {}
        root = _repository(self._folder)
        above = [each for each in self._folder.parents if root is None or each.is_relative_to(root)]
        folders = [self._folder, *above, *([root] if root else [])]
        return any(projects.get(folder.as_posix(), {}).get("hasTrustDialogAccepted") for folder in folders)


def _layers(start: Start) -> Iterator[Layer]:
    chosen = "" if flags.given(start.args, "--restricted") else flags.last(start.args, "--setting-sources")
    sources = ["user", "project", "local"] if chosen is None else [each.strip() for each in chosen.split(",")]
    files = [
        ("user", config_folder(start.env) / "settings.json"),
        ("project", start.folder / ".claude/settings.json"),
        ("local", start.folder / ".claude/settings.local.json"),
        ("local", (_repository(start.folder) or start.folder) / ".claude/settings.local.json"),
    ]
    yield from _read("global", global_file(start.env))
    seen = set()  # in the home folder, the project's file is the user's
    for kind, file in files:
        if kind in sources and file not in seen:
            seen.add(file)
            yield from _read(kind, file)
    if (given := flags.last(start.args, "--settings")) is not None:
        yield _from_flag(given, start.folder)
    for file in [MANAGED / "managed-settings.json", *sorted(MANAGED.glob("managed-settings.d/*.json"))]:
        yield from _read("managed", file)
    yield from _read("remote", config_folder(start.env) / "remote-settings.json")


def _read(kind: str, file: Path) -> Iterator[Layer]:
    """Claude Code skips a file that it cannot parse, and says so itself."""
    try:
        content = json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError):
        return
    if isinstance(content, dict):
        yield Layer(kind, str(file), content, file)


def _from_flag(given: str, folder: Path) -> Layer:
    if not given.lstrip().startswith("{"):
        layer = next(_read("flag", folder / given), None)
    else:
        try:
            layer = Layer("flag", "--settings", json.loads(given))
        except (ValueError, RecursionError):
            layer = None
    if layer is None:
        raise Untouched("--settings is neither a JSON object nor a file that holds one", would_use_upstream=True)
    return layer


def _repository(folder: Path) -> Path | None:
    """Return the root of the repository, which for a worktree is that of its main checkout."""
    root = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)
    if root and (root / ".git").is_file():
        target = (root / (root / ".git").read_text(errors="replace").removeprefix("gitdir:").strip()).resolve()
        if target.parent.name == "worktrees" and target.parent.parent.name == ".git":
            return target.parents[2]
    return root
