"""What tests put in a conversation, in no dialect."""

import random


def noise(name, size=3000):
    """Text that names itself at both ends, and is full of words found nowhere else."""
    words = random.Random(name)
    body = " ".join(f"{words.getrandbits(32):08x}" for _ in range(size // 9))
    return f"BEGIN-{name} {body} END-{name}"


def log(name, size=6000):
    """Text that names itself at both ends, with next to nothing in it that could not be guessed."""
    return f"BEGIN-{name}\n" + "all good\n" * (size // 9) + f"END-{name}"


def text(words):
    return {"type": "text", "text": words}


def user(content):
    return {"role": "user", "content": content}


def system(content):
    return {"role": "system", "content": content}


def tag(needle):
    """An argument for `Client.use`: the id that the model sees on this text."""
    return lambda request: request.tag_of(needle)
