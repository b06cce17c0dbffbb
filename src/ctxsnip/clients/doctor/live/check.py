"""The live check from end to end: whose key, at what cost, and with whose consent."""

import re
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

from ctxsnip import prices
from ctxsnip.clients import network
from ctxsnip.clients.doctor.checkup import Found, Target, discover
from ctxsnip.clients.doctor.findings import quoted
from ctxsnip.clients.doctor.live import bodies, report
from ctxsnip.clients.doctor.live.line import Stopped, connected
from ctxsnip.clients.doctor.live.play import Play
from ctxsnip.clients.doctor.live.purse import Purse
from ctxsnip.clients.doctor.live.report import BELIEFS, Report, Verdict
from ctxsnip.clients.doctor.live.stage import Ruined, Stage
from ctxsnip.clients.doctor.live.story import Story
from ctxsnip.clients.registry import CLIENTS
from ctxsnip.core.codec import dumps
from ctxsnip.core.cost import LONG_WINDOW, Model
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.core.options import Options
from ctxsnip.proxy.config import dialect_for, is_loopback

# A report names no other host, since any other may be the user's own.
_PUBLIC_HOSTS = frozenset(
    ["api.anthropic.com", "api.openai.com", "openrouter.ai", "api.deepseek.com", "api.mistral.ai", "api.groq.com",
     "api.x.ai", "api.z.ai", "api.moonshot.ai", "api.together.xyz", "api.fireworks.ai", "opencode.ai",
     "generativelanguage.googleapis.com"]
)  # fmt: skip
# Plans whose key looks like any other are known by their address.
_PLANS = re.compile(r"https://([^/]*\.)?(githubcopilot\.com|chatgpt\.com)/|https://coding[.-]|https://.*/coding/")
_VARIANT = re.compile(r":[a-z]+$")
_NO_PRICE = "For cents, give the model's prices: --price input=DOLLARS --price output=DOLLARS."
_UNSOUND = f"The set-up has a problem. {report.SEE_WHY}"
# For replies, tags, notices and the questions.
_GROWTH = 2000


def check(target: Target, options: Options, agrees: Callable[[str], bool], *, discreet: bool) -> Report:
    """`agrees` is given the cost, and nothing is sent before it says yes. A `discreet` one names nothing private."""
    found = Report(target.client)
    try:
        if options.shadow:
            why = f"With {report.SHADOW}, ctxsnip changes no request."
            found.verdicts = dict.fromkeys(BELIEFS, Verdict("not applicable", why))
        else:
            _check(_discovered(target), options, agrees, found, discreet=discreet)
    except Stopped as stopped:
        found.stopped, found.detail = stopped.reason, stopped.detail
    except CtxsnipError as error:
        found.stopped, found.detail = _UNSOUND, str(error)
    except KeyboardInterrupt:  # what was found so far has been paid for
        found.stopped = "The check was interrupted."
    return found


def _discovered(target: Target) -> Found:
    reason, problem = _UNSOUND, ""
    for each in discover(target):
        if isinstance(each, Found):
            return each
        reason = _UNSOUND if each.level == "problem" else "There is no live check for this provider."
        problem = f"{each.text} {each.fix}"
    raise Stopped(reason, problem)


def _check(route: Found, options: Options, agrees: Callable[[str], bool], found: Report, *, discreet: bool) -> None:
    sent, name = route.sent, str(route.sent.body.get("model") or "")
    url, (dialect, _) = route.config.target(sent.path, sent.headers), dialect_for(sent.path.partition("?")[0])
    if not (dialect and name):
        raise Stopped("Name the model with --model.")
    # A variant such as ":online" has charges of its own, of which the list knows nothing.
    listed = Model() if _VARIANT.search(name) else prices.look_up(name, dialect.name, Options())
    found.dialect, found.model, found.host = dialect.name, _public_name(name, listed), _public_host(url)
    if sent.is_login or _PLANS.match(network.shown(url)):
        raise Stopped(
            "This is a subscription, whose terms may allow requests from its own client only. "
            "Nothing was sent. To run the check, use a key that is billed by the token."
        )
    if found.client in CLIENTS:
        forms = [bodies.like_the_client(dialect, sent.body)]
    else:
        forms = bodies.like_a_program(dialect, sent.body)
    # Windows, budgets and things to keep would only change when the cuts come, and here the play decides that.
    own = options.for_model(name)
    options = Options(
        auto=own.auto, hour_cache=own.hour_cache, thinking=own.thinking, prices=own.prices, window=LONG_WINDOW
    )
    tale = Story(dialect)
    largest = len(dumps([forms[0].fields, tale.opening, tale.work()])) + _GROWTH
    # With less than both prices the rest would be a guess, and a guess is no limit.
    priced = listed.known or {"input", "output"} <= (options.prices or {}).keys()
    purse = Purse([listed, prices.look_up(name, dialect.name, options)] if priced else [], largest)
    found.limit = purse.words(purse.limit)
    where = f"{found.model or 'your model'} at {found.host or 'your provider'}"
    where = where if discreet else quoted(f"{name} at {network.shown(url)}", sent.headers)
    basis = f", at {'its listed' if listed.known else 'your'} prices." if priced else f". {_NO_PRICE}"
    cost = f"It costs at most {found.limit}{basis}"
    if not agrees(f"This sends a short made-up conversation to {where}, with your key. {cost}"):
        raise Stopped("Nothing was sent. To agree without being asked, add --yes.")

    with connected(url, sent.headers, dialect, purse) as line:
        try:
            if line.is_ctxsnip():
                raise Stopped("The base URL is that of a ctxsnip proxy. Name the provider behind it with --upstream.")
            with suppress(Ruined):
                Play(Stage(line, forms, options, found), tale, found).run()
        finally:
            found.requests, found.spent = line.requests, purse.words(purse.spent)


def _public_name(name: str, listed: Model) -> str:
    """What stands around a listed name may be a path or an account, and any other name may be private."""
    return re.sub(r"(?i).*(/|anthropic\.)|[@:].*", "", name) if listed.known else ""


def _public_host(url: str) -> str:
    host = urlsplit(url).hostname or ""
    return host if host in _PUBLIC_HOSTS else "localhost" if is_loopback(host) else ""
