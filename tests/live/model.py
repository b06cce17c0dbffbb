"""A model of random weights, with a tokenizer that is made here, so that nothing is downloaded.

Its words are nonsense. But the server counts, caches and refuses its prompts as it would any model's.
"""

import itertools
import re
import string
from collections import Counter
from pydoc_data.topics import topics

import gguf
import numpy as np

# The commonest words of Python's own help stand in for English. Each is one token.
WORDS = [word for word, _ in Counter(re.findall(r"\b[a-z]{2,}\b", " ".join(topics.values()))).most_common(2000)]
# What the model claims to be trained for, which is not the window that a server gives it.
TRAINED_WINDOW = 131_072
_WIDTH = 32
_OPEN, _CLOSE = "<|im_start|>", "<|im_end|>"
# ChatML. It writes each message the same way wherever it stands, so a longer history extends the cached prompt.
_TEMPLATE = """\
{% if tools %}<|im_start|>system
Tools: {{ tools | tojson }}<|im_end|>
{% endif %}{% for message in messages %}<|im_start|>{{ message.role }}
{% if message.content %}{{ message.content }}{% endif %}\
{% if message.tool_calls %}{% for call in message.tool_calls %}\
<tool_call>{{ {"name": call.function.name, "arguments": call.function.arguments} | tojson }}</tool_call>\
{% endfor %}{% endif %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


def _byte_tokens():
    """Byte-level BPE spells each byte as one printable character."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    return {byte: chr(byte) for byte in printable} | {byte: chr(256 + at) for at, byte in enumerate(others)}


def _vocabulary(words):
    """Return tokens and merges: every byte, each word after a space, built up from its left, and pairs of letters."""
    spelled = _byte_tokens()
    merges = {}
    for word in words:
        token = spelled[ord(" ")]
        for letter in word:
            merges[token + letter] = f"{token} {letter}"
            token += letter
    merges |= {
        first + second: f"{first} {second}" for first, second in itertools.product(string.ascii_lowercase, repeat=2)
    }
    return [*spelled.values(), *merges], list(merges.values())


def write(path):
    tokens, merges = _vocabulary(WORDS)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_context_length(TRAINED_WINDOW)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_WIDTH)
    writer.add_layer_norm_rms_eps(1e-5)

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([*tokens, _OPEN, _CLOSE])
    writer.add_token_types([gguf.TokenType.NORMAL] * len(tokens) + [gguf.TokenType.CONTROL] * 2)
    writer.add_token_merges(merges)
    writer.add_bos_token_id(len(tokens))
    writer.add_eos_token_id(len(tokens) + 1)
    writer.add_add_bos_token(False)
    writer.add_chat_template(_TEMPLATE)

    random, size = np.random.default_rng(1), len(tokens) + 2
    square = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    shapes = {"token_embd": (size, _WIDTH), "output_norm": _WIDTH, "blk.0.attn_norm": _WIDTH, "blk.0.ffn_norm": _WIDTH}
    for name, shape in (shapes | {f"blk.0.{name}": (_WIDTH, _WIDTH) for name in square}).items():
        writer.add_tensor(f"{name}.weight", random.normal(scale=0.1, size=shape).astype(np.float32))
    # The likeliest token is never a single byte: the server fails on a reply that is not UTF-8.
    output = random.normal(size=(size, _WIDTH)).astype(np.float32)
    output[:256] = output[-2:] = 0
    writer.add_tensor("output.weight", output)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
