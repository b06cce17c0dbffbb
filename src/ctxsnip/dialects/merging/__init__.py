"""Make several responses look like one, less the calls that the proxy answered itself."""

from ctxsnip.dialects.merging.anthropic import AnthropicMerger
from ctxsnip.dialects.merging.base import Merger
from ctxsnip.dialects.merging.chat import ChatMerger
from ctxsnip.dialects.merging.responses import ResponsesMerger

MERGERS: dict[str, type[Merger]] = {"anthropic": AnthropicMerger, "responses": ResponsesMerger, "chat": ChatMerger}
