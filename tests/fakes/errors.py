"""What real servers say when they refuse, as quoted in public bug reports and in clients' error handling."""

THINKING_UNBOUND = (
    "Invalid `signature` in `thinking` block. The block is bound to a different conversation. Remove the block, or "
    'set `thinking.block_binding.prefix_mismatch_behavior` to "drop_block". That setting requires the '
    "`thinking-binding-controls-2026-08-01` value in the `anthropic-beta` header."
)
THINKING_MODIFIED = (
    "`thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified. These blocks must "
    "remain as they were in the original response."
)
THINKING_MISSING = "The `content[].thinking` in the thinking mode must be passed back to the API."

# By server. Some give the prompt's size first, some the window's, some one of them and some neither.
OVERFLOWS = {
    "anthropic": "prompt is too long: {tokens} tokens > {window} maximum",
    "chat": (
        "This model's maximum context length is {window} tokens. However, your messages resulted in {tokens} tokens. "
        "Please reduce the length of the messages."
    ),
    "responses": "Your input exceeds the context window of this model. Please adjust your input and try again.",
    "bedrock": "Input is too long for requested model.",
    "llama.cpp": "request ({tokens} tokens) exceeds the available context size ({window} tokens), try increasing it",
    "gemini": "The input token count ({tokens}) exceeds the maximum number of tokens allowed ({window}).",
    "dashscope": "<400> InternalError.Algo.InvalidParameter: Range of input length should be [1, {window}]",
    "deepinfra": "The sum of prompt length ({tokens}.0), query length (0) should not exceed max_num_tokens ({window})",
    "ollama": "prompt too long; exceeded max context length by {excess} tokens",
    # No server's: what a gateway leaves of an error that it does not pass on.
    "unexplained": "Provider returned error",
}


def overflow(server, tokens, window):
    """Return the message, and the whole body where it is not in the dialect's usual format."""
    message = OVERFLOWS[server].format(tokens=tokens, window=window, excess=tokens - window)
    if server != "llama.cpp":
        return message, None
    sizes = {"n_prompt_tokens": tokens, "n_ctx": window}
    return message, {"error": {"code": 400, "message": message, "type": "exceed_context_size_error", **sizes}}
