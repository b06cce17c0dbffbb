"""Every dialect, by the name that logs use."""

from ctxsnip.dialects.anthropic import Anthropic
from ctxsnip.dialects.base import Dialect

DIALECTS: dict[str, Dialect] = {dialect.name: dialect for dialect in (Anthropic(),)}
