"""What tests put in a conversation, in no dialect."""

import random

_EDGE = "." * 107


def _framed(name, body, between):
    """A notice quotes the very ends of a long result, so the marks stand a little inside them."""
    if len(body) < 6 * len(_EDGE):
        return between.join([f"BEGIN-{name}", body, f"END-{name}"])
    return between.join([_EDGE, f"BEGIN-{name}", body[2 * len(_EDGE) + 2 :], f"END-{name}", _EDGE])


def noise(name, size=3000):
    """Text that names itself near both ends, and is full of words found nowhere else."""
    words = random.Random(name)
    return _framed(name, " ".join(f"{words.getrandbits(32):08x}" for _ in range(size // 9)), " ")


def log(name, size=6000):
    """Text that names itself near both ends, with next to nothing in it that could not be guessed."""
    return _framed(name, "\n".join(["all good"] * (size // 9)), "\n")


def text(words):
    return {"type": "text", "text": words}


def user(content):
    return {"role": "user", "content": content}


def system(content):
    return {"role": "system", "content": content}


def tag(needle):
    """An argument for `Client.use`: the id that the model sees on this text."""
    return lambda request: request.tag_of(needle)
