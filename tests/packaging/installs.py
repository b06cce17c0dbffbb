"""Install ctxsnip as users do, and run its demo far from the checkout.

`python -m tests.packaging.installs` tries the wheel, the sdist and a git URL (the last commit), each with pip, pipx and
uv tool. It needs a package index and takes a few minutes.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
UV = shutil.which("uv", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]))
FRAMEWORKS = {"agents", "anthropic", "claude_agent_sdk", "langchain_core", "openai", "psycopg", "pydantic_ai"}
MOST_MEGABYTES = 60
_BIN = "Scripts" if sys.platform == "win32" else "bin"


def run(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(folder):
    """The wheel is built from the sdist, so it shows what either lacks."""
    run(UV, "build", "--python", sys.executable, "--out-dir", folder, ROOT)
    return {"wheel": next(folder.glob("*.whl")), "sdist": next(folder.glob("*.tar.gz")), "git": f"git+{ROOT.as_uri()}"}


def install(source, installer, folder):
    """Return the folder that holds the command."""
    commands, tools = folder / _BIN, folder / "tools"
    if installer == "pip":
        run(UV, "venv", "--python", sys.executable, folder)
        run(UV, "tool", "run", "pip", "--python", folder, "install", source)
    elif installer == "pipx":
        places = {"PIPX_HOME": str(tools), "PIPX_BIN_DIR": str(commands), "PIPX_MAN_DIR": str(folder / "man")}
        run(UV, "tool", "run", "pipx", "install", "--python", sys.executable, source, env=os.environ | places)
    else:
        places = {"UV_TOOL_DIR": str(tools), "UV_TOOL_BIN_DIR": str(commands)}
        run(UV, "tool", "install", "--python", sys.executable, source, env=os.environ | places)
    return commands


@dataclass
class Installed:
    demo: str
    missing_files: set[str]
    frameworks: set[str]
    megabytes: float

    @property
    def is_sound(self):
        return bool(self.demo) and not (self.missing_files or self.frameworks) and self.megabytes < MOST_MEGABYTES


def tried(source, installer, folder):
    commands, home = install(source, installer, folder / "installed"), folder / "home"
    packages = next(folder.glob("installed/**/site-packages/ctxsnip")).parent
    megabytes = sum(file.stat().st_size for file in packages.rglob("*") if file.is_file()) / 1e6
    home.mkdir()
    env = {"HOME": str(home), "USERPROFILE": str(home), "SYSTEMROOT": os.environ.get("SYSTEMROOT", "")}
    data = [file for file in (ROOT / "src").rglob("*") if file.is_file() and file.suffix != ".pyc"]
    return Installed(
        demo=run(commands / "ctxsnip", "demo", cwd=home, env=env),
        missing_files={file.name for file in data if not (packages / file.relative_to(ROOT / "src")).exists()},
        frameworks=FRAMEWORKS & {each.name for each in packages.iterdir()},
        megabytes=megabytes,
    )


def main():
    sound = True
    with tempfile.TemporaryDirectory() as scratch:
        for kind, source in build(Path(scratch)).items():
            for installer in ("pip", "pipx", "uv tool"):
                found = tried(source, installer, Path(tempfile.mkdtemp(dir=scratch)))
                verdict = "works" if found.is_sound else f"FAILS {found.missing_files | found.frameworks}"
                print(f"{kind:6} {installer:8} {found.megabytes:5.1f} MB  {verdict}", flush=True)
                sound = sound and found.is_sound
    sys.exit(not sound)


if __name__ == "__main__":
    main()
