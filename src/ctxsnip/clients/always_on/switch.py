"""Turning it on, changing its options and taking up an upgrade. At every moment in between, the client still works."""

import contextlib
import os
import secrets
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ctxsnip.clients import network
from ctxsnip.clients.always_on import control, copies, hookups, leftovers, off, sessions
from ctxsnip.clients.always_on.control import PORTS, RUNNING, Order, is_taken
from ctxsnip.clients.always_on.edits import SettingEdit
from ctxsnip.clients.always_on.hookups import SECRET_IN_URL, Hookup, Wish
from ctxsnip.clients.always_on.login import login_files
from ctxsnip.clients.always_on.record import CLIENTS, ENABLED, SECRET, Installed, Routes, folder_of, replace_file
from ctxsnip.clients.claude_settings import BASE_URL
from ctxsnip.clients.launch import rescues
from ctxsnip.clients.plan import Env, Untouched
from ctxsnip.core.errors import CtxsnipError, DamagedLog
from ctxsnip.core.options import Options
from ctxsnip.reports.status import outcome
from ctxsnip.settings.current import Settings
from ctxsnip.settings.files import user_file
from ctxsnip.store.opening import home, open_store

_SMALLEST_WINDOW = 100_000


@dataclass(frozen=True)
class Proposal:
    folder: Path
    record: Installed
    earlier: Installed | None  # if it is on now
    in_use: Installed | None  # also if it is off, but for open sessions
    hookup: Hookup
    login_files: dict[Path, bytes | Path]
    env: dict[str, str]

    def changes(self) -> Iterator[str]:
        """Say what would change in the user's files."""
        earlier = _edits_of(self.in_use)
        for file, edit in (earlier | {each.file: each for each in self.hookup.edits}).items():
            wanted = edit.changes if edit in self.hookup.edits else []
            before = earlier[file].changes if file in earlier else []
            gone = [each for each in before if not any(each.path == other.path for other in wanted)]
            lines = [*map(str, edit.missing() if wanted else ()), *(f"{each.name} is put back" for each in gone)]
            if lines:
                yield from (f"In {file}:", *(f"  {line}" for line in lines))
        new = {
            str(self.folder): "what was changed, the proxy's own output, and a copy of ctxsnip to run it from",
            **dict.fromkeys(self.record.files, "the plugin"),
            **dict.fromkeys(self.record.login_files, "starts the proxy at login"),
        }
        if lines := [f"  {file} ({what})" for file, what in new.items() if not os.path.lexists(file)]:
            yield from ("New:", *lines)

    def describe(self) -> Iterator[str]:
        yield from self.changes()
        if self.record.flags:
            yield f"Options: {shlex.join(self.record.flags)}"
        yield f"Requests will go through {self.record.url} to {self.hookup.leads_to}."

    def apply(self) -> bool:
        """Return whether a new proxy was started."""
        folder, earlier = self.folder, _edits_of(self.in_use)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with control.switching(folder), contextlib.ExitStack() as undo:
            if Installed.in_use(folder) != self.in_use:
                raise CtxsnipError("ctxsnip has been enabled or disabled meanwhile. Run this again.")
            try:
                self._on_failure(undo)
                for base in self.hookup.bases:
                    Routes(folder).add(base)
                started = _run(folder, self.record, self.env)
                self.record.save(folder)  # first, so that `disable` can tidy up after a crash
                undo.callback(_restore_files, folder, self.record, self.earlier)
                _write_files(folder, self.record, self.login_files)
                for edit in self.hookup.edits:
                    edit.apply(before := earlier.pop(edit.file, None))
                    undo.callback(before.apply, edit) if before else undo.callback(edit.revert)
                for edit in earlier.values():
                    edit.revert()
                self.record._replace(edits=[asdict(edit) for edit in self.hookup.edits]).save(folder)
            except (OSError, CtxsnipError) as error:
                raise CtxsnipError(f"Nothing was changed. {error}") from error
            undo.pop_all()
        if self.earlier:
            off.remove([each for each in self.earlier.login_files if each not in self.record.login_files])
        return started

    def _on_failure(self, undo: contextlib.ExitStack) -> None:
        folder, order = self.folder, Order.load(self.folder / RUNNING)

        def bring_back() -> None:
            if order and Order.load(folder / RUNNING) != order:
                control.change(folder, order)

        if self.earlier:
            undo.callback(self.earlier.save, folder)
            undo.callback(bring_back)
        else:
            undo.callback(off.abandon, folder)


def propose(
    client: str, env: Env, upstream: str | None, port: int | None, flags: Sequence[str], *, afresh: bool
) -> Proposal:
    """Flags add to those of an earlier `enable`, unless it is `afresh`."""
    if os.name != "posix":
        raise CtxsnipError(f"`enable` needs Linux or macOS. Use `ctxsnip run -- {client}`.")
    folder = folder_of(client, env)
    earlier, in_use = Installed.load(folder), Installed.in_use(folder)
    if not in_use and leftovers.found(client, folder, env):
        raise CtxsnipError(
            f"The settings of {client} hold entries of an `enable` whose record is gone. "
            f"Run `ctxsnip disable {client}` to take them out, and then this again."
        )
    port = _port(folder, in_use, port, env)
    url = f"http://127.0.0.1:{port}"
    upstream = upstream and network.checked(upstream, "--upstream")
    try:
        hookup = hookups.HOOKUPS[client](Wish(folder, url, upstream, env, list(_edits_of(in_use).values())))
    except Untouched as reason:
        raise CtxsnipError(f"ctxsnip cannot be in the path: {reason}.") from reason
    if earlier and not afresh:
        flags = [*(each for each in earlier.flags if _name(each) not in map(_name, flags)), *flags]
    if any(SECRET_IN_URL.search(text) for text in (hookup.upstream, *hookup.bases, *flags)):
        raise CtxsnipError("A password, token or query in a URL would have to be stored. Use `ctxsnip run` with it.")
    if any(f"{base}/".startswith(f"{url}/") for base in (hookup.upstream, *hookup.bases)):
        raise CtxsnipError(f"The base URL is {url} already. Name the real one with --upstream.")
    for edit in hookup.edits:
        edit.prepare(_edits_of(in_use).get(edit.file))
    if any(SECRET_IN_URL.search(str(change.before)) for edit in hookup.edits for change in edit.changes):
        raise CtxsnipError(
            "A setting that would be replaced holds a password or a query, which would have to be stored."
        )
    # A login item would start without these, and the hook would then find a proxy that reaches nothing.
    needs_env = hookup.network or any(name in env for name in network.NETWORK_VARIABLES)
    login = {} if needs_env else login_files(folder, port, env)
    files = hookups.own_places(client, folder)
    for file in files:
        if os.path.lexists(file) and not (earlier and str(file) in earlier.files):
            raise CtxsnipError(f"{file} is in the way of ctxsnip's plugin. Move it first.")
    missing = {str(each) for file in (*files, *login) for each in file.parents if not each.exists()}
    keeps_home = earlier and not env.get("CTXSNIP_HOME")
    same_upstream = earlier and not upstream and earlier.upstream == hookup.upstream
    record = Installed(
        port=port,
        upstream=hookup.upstream,
        logs=earlier.logs if earlier and keeps_home else str(home().absolute()),
        flags=list(flags),
        edits=[asdict(edit) for edit in hookup.edits],
        login_files=[str(file) for file in login],
        client=client,
        files=[str(file) for file in files],
        folders=sorted({*missing, *(earlier.folders if earlier else ())}),
        config=(earlier and keeps_home and not env.get("CTXSNIP_CONFIG") and earlier.config) or str(user_file(env)),
        overruled=Routes.name(env.get(BASE_URL, "")) if upstream else earlier.overruled if earlier else "",
        from_shell=hookup.from_shell or bool(earlier and earlier.from_shell and same_upstream),
        former_urls=sorted({in_use.url, *in_use.former_urls} - {url}) if in_use else [],
    )
    if in_use and _store(in_use) != _store(record) and sessions.still_open(folder):
        raise CtxsnipError(f"Open sessions of {client} have their cuts in the present store. Close them first.")
    return Proposal(folder, record, earlier, in_use, hookup, login, {**env, **hookup.network})


def upgrade(folder: Path) -> None:
    """Have this install's code take over from whatever runs, with the same options."""
    with control.switching(folder):
        if not (record := Installed.in_use(folder)):
            return
        _run(folder, record, None)
        if not (folder / ENABLED).exists():
            return
        if record.is_from_0_1:
            _renew_hooks(folder, record)
        else:
            _write_files(folder, record, {})


def _renew_hooks(folder: Path, record: Installed) -> None:
    """Version 0.1.0's hooks name the Python of its install, and would go with that."""
    hooks, server = hookups.claude_starters(folder, record.url)
    new = {each.name: each for each in (*hooks, server)}
    edits = _edits_of(record)
    for file, earlier in edits.items():
        missing = earlier.missing()
        edits[file] = replace(
            earlier, changes=[new.get(each.name, each) for each in earlier.changes if each not in missing]
        )
        edits[file].apply(earlier)
        record._replace(edits=[asdict(edit) for edit in edits.values()]).save(folder)
    login = login_files(folder, record.port, os.environ)
    _write_login_files({file: content for file, content in login.items() if str(file) in record.login_files})


def _run(folder: Path, record: Installed, env: Env | None) -> bool:
    """See that this install runs the proxy as the record says. Return whether that took a new one."""
    if not (folder / SECRET).exists():
        replace_file(folder / SECRET, secrets.token_urlsafe().encode())
    if not (folder / ".gitignore").exists():
        replace_file(folder / ".gitignore", off.IGNORE_ALL)  # settings are often kept in a repository
    copy, running = copies.make(folder), Order.load(folder / RUNNING)
    where = [str(folder), record.client, *([f"--upstream={record.upstream}"] if record.upstream else [])]
    variables = {"CTXSNIP_HOME": record.logs, "CTXSNIP_CONFIG": _config(record)}
    order = Order(str(copy), ["ctxsnip.cli.enabled_proxy", *where, *record.flags], variables, record.port)
    if order == running:
        control.wake(folder, record.port)
    else:
        control.change(folder, order, env)
    start = shlex.join(copies.command(copy, "--installed", "ctxsnip.clients.always_on.wake", str(folder)))
    replace_file(folder / copies.START, f'exec {start} "$@"\n'.encode())
    if running and running.copy != order.copy:  # the one before may still be finishing a request
        for old in [each for each in copy.parent.iterdir() if str(each) not in (order.copy, running.copy)]:
            off.remove([str(old)])
    return order != running


def _write_files(folder: Path, record: Installed, login: dict[Path, bytes | Path]) -> None:
    for file, text in hookups.own_files(record.client, folder, record.url, (folder / SECRET).read_text()).items():
        # A client loads a plugin again when its files change.
        if not (file.exists() and file.read_bytes() == text.encode()):
            replace_file(file, text.encode())
        if text.startswith("#!"):
            file.chmod(0o700)
    _write_login_files(login)


def _restore_files(folder: Path, record: Installed, earlier: Installed | None) -> None:
    theirs = (*earlier.files, *earlier.login_files) if earlier else ()
    off.remove([each for each in (*record.files, *record.login_files) if each not in theirs], record.folders)
    if earlier and not earlier.is_from_0_1:
        _write_files(folder, earlier, {})


def _write_login_files(files: dict[Path, bytes | Path]) -> None:
    for file, content in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.unlink(missing_ok=True)
        if isinstance(content, Path):
            file.symlink_to(content)
        else:
            file.write_bytes(content)


def _port(folder: Path, in_use: Installed | None, wanted: int | None, env: Env) -> int:
    # Another client's proxy may not be running now.
    others = (Installed.in_use(each) for client in CLIENTS if (each := folder_of(client, env)) != folder)
    reserved = {record.port for record in others if record}
    for port in [wanted] if wanted else [*([in_use.port] if in_use else []), *PORTS]:
        # Nothing is sent to a port that was never ours.
        was_ours = in_use and f"http://127.0.0.1:{port}" in (in_use.url, *in_use.former_urls)
        if port not in reserved and (not is_taken(port) or (was_ours and control.health(folder, port))):
            return port
    raise CtxsnipError(f"Port {port} is in use. Choose another with --port, or leave the flag out.")


def _name(flag: str) -> str:
    return flag.partition("=")[0].removeprefix("--").removeprefix("no-")


def _edits_of(record: Installed | None) -> dict[str, SettingEdit]:
    return {saved["file"]: SettingEdit.from_json(saved) for saved in (record.edits if record else ())}


def _config(record: Installed) -> str:
    chosen = {} if Path(record.logs) == home() and "CTXSNIP_HOME" not in os.environ else {"CTXSNIP_HOME": record.logs}
    return record.config or str(user_file(chosen))


def _given(record: Installed, name: str) -> object:
    flags = dict(flag.partition("=")[::2] for flag in record.flags)
    return flags.get(f"--{name}") or Settings([], {"CTXSNIP_CONFIG": _config(record)}).values().get(name)


def _store(record: Installed) -> str:
    return str(_given(record, "store") or Path(record.logs, "logs"))


def left_behind(record: Installed) -> Iterator[str]:
    """Say which conversations cannot go on without the cuts."""
    store, window = open_store(_store(record)), _given(record, "window")
    options = Options(window=int(str(window)) if window else None)
    for listing in store.listing():
        # A log this small cannot hold more than a window, and reading them all would take long.
        if listing.size > (options.window or _SMALLEST_WINDOW):
            with contextlib.suppress(DamagedLog):
                yield from rescues(filter(None, [outcome(store, listing.key, options)]), _given(record, "store"))
