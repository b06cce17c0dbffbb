"""The random parts of ids. They are seeded anew for each test, so that what fails once fails again."""

import random

_chance = random.Random()
seed = _chance.seed


def random_hex(digits):
    return f"{_chance.getrandbits(4 * digits):0{digits}x}"
