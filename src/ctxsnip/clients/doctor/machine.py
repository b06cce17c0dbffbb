"""Checks that need no client: the log folder, HTTP proxies, ports, and the always-on proxy."""

import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from ctxsnip.clients import network
from ctxsnip.clients.always_on import shells
from ctxsnip.clients.always_on.control import is_taken
from ctxsnip.clients.always_on.edits import SettingEdit
from ctxsnip.clients.always_on.record import Installed, folder_of
from ctxsnip.clients.always_on.wake import wake
from ctxsnip.clients.claude import ANTHROPIC
from ctxsnip.clients.claude_settings import BASE_URL, Settings, is_on_a_cloud
from ctxsnip.clients.doctor.findings import Finding, note, ok, problem, quoted
from ctxsnip.clients.plan import Env, Start
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.store.opening import home, open_store


def logs(store: str | None) -> Finding:
    if store and "://" in store:
        try:
            return ok(f"The store answers, and holds {len(open_store(store).listing())} logs.")
        except CtxsnipError as error:
            return problem(str(error), "Correct --store or CTXSNIP_STORE.")
    if store == ":memory:":
        return note("Logs are kept in memory only, so cuts do not outlast the proxy.")
    folder = Path(store or home() / "logs").absolute()
    try:
        tempfile.TemporaryFile(dir=next(each for each in (folder, *folder.parents) if each.exists())).close()
    except OSError as error:
        text = f"The log folder {folder} cannot be written ({error.strerror}), so nothing can be cut."
        return problem(text, "Make it writable, or set CTXSNIP_HOME to a folder that is.")
    return ok(f"Logs go in {folder}.")


def http_proxies(env: Env) -> Iterator[Finding]:
    names: dict[str, list[str]] = {}
    for name in network.PROXY_VARIABLES:
        if value := env.get(name):
            names.setdefault(value if "://" in value else f"http://{value}", []).append(name)
    for url, setting in names.items():
        listed = " and ".join(setting)
        fix = f"Unset {listed}, or start that proxy."
        try:
            parts = urlsplit(network.checked(url.replace(urlsplit(url).scheme, "http", 1), listed))
        except (CtxsnipError, ValueError):
            yield problem(f"{listed} is not the address of a proxy.", fix)
            continue
        port = parts.port or {"http": 80, "https": 443}.get(urlsplit(url).scheme, 1080)
        try:
            socket.create_connection((parts.hostname, port), timeout=3).close()
        except OSError:
            yield problem(f"{listed} is stale: nothing answers at {parts.hostname}:{port}.", fix)
        else:
            yield ok(f"The proxy in {listed} answers.")


def port(number: int) -> Finding:
    if is_taken(number):
        return problem(f"Port {number} is in use.", "Stop what is using it, or give `ctxsnip serve` another --port.")
    return ok(f"Port {number} is free.")


def claude_settings(start: Start) -> Iterator[Finding]:
    settings = Settings(start)
    if is_on_a_cloud(settings.env):
        return
    record = Installed.in_use(folder_of("claude", start.env))
    layers = settings.setting(BASE_URL)
    values = [layer.env[BASE_URL].rstrip("/") for layer in layers]
    if record and record.url in values[:-1] and values[-1] != record.url:
        text = f"{layers[-1].name} sets its own {BASE_URL}, so plain `claude` bypasses ctxsnip here."
        yield problem(text, "Remove it from that file, or use `ctxsnip run -- claude` in this project.")
    if record and values[-1:] == [record.url] and not record.is_meant_in(start.env):
        yield problem(f"Plain `claude` holds your prompts back here, since {shells.danger(record)}", shells.ADVICE)
    elif layers and layers[0].kind == "environment":
        # The address of a ctxsnip proxy counts as the place that it leads to.
        first, last = (network.behind(url, start.env) or ANTHROPIC for url in (values[0], values[-1]))
        if first != last:
            text = f"{layers[-1].name} overrides the {BASE_URL} of your environment, which has no effect."
            yield problem(text, "Remove the one that you do not mean. `ctxsnip run --upstream URL` overrides both.")


def always_on(client: str, env: Env) -> Iterator[Finding]:
    if not (record := Installed.load(folder := folder_of(client, env))):
        return
    again = f"Run `ctxsnip enable {client}` again."
    for file in record.files:
        if not Path(file).exists():
            yield problem(f"The plugin {file} has gone.", again)
    try:
        for edit in map(SettingEdit.from_json, record.edits):
            for change in edit.missing():
                yield problem(f"{change.name} in {edit.file} is no longer as `enable` left it.", again)
        report = wake(folder, record)
    except CtxsnipError as error:
        cause, _, fix = str(error).partition(". ")
        yield problem(f"{cause}.", fix)
    else:
        yield ok(f"The always-on proxy is running at {record.url}.")
        yield from (note(quoted(warning, {})) for warning in report["warnings"])
