"""Standing in for LangChain's and deepagents' summariser, which counts the uncut history and so fires despite cuts."""

from contextvars import Context

from langchain_core.language_models import BaseChatModel

from ctxsnip.adapters.conversations import SUMMARY_PROMPT
from ctxsnip.conversation.conversation import Summarise
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.core.windows import Chosen

NAME = "SummarizationMiddleware"
STILL_FIRES = (
    "The framework has summarised this conversation: its summariser counts the uncut history, so no cut can hold it "
    "off. Use `Ctxsnip(model)`, which takes its place."
)
# deepagents summarises at this share of the window in a model's profile, or with no profile at this size.
_SHARE, _WITHOUT_PROFILE = 0.85, 170_000
_CUT_SHORT = ("max_tokens", "length", "incomplete", "refusal", "content_filter")


def trigger(model: BaseChatModel) -> Chosen:
    window = (model.profile or {}).get("max_input_tokens")
    return Chosen(window, round(_SHARE * window)) if window else Chosen(limit=_WITHOUT_PROFILE)


def summariser(model: BaseChatModel) -> Summarise:
    def summarise(text: str) -> str:
        # Outside the run's context, or the summary would be streamed to the user as the agent's words.
        reply = Context().run(model.invoke, [("system", SUMMARY_PROMPT), ("user", text)])
        for key in ("stop_reason", "finish_reason", "status"):
            if (reason := reply.response_metadata.get(key)) in _CUT_SHORT:  # half a summary would pass for a whole one
                raise CtxsnipError(f"The summary ended with {reason}.")
        return str(reply.text)

    return summarise
