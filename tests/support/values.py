"""Plain values and hand-made frames, for tests of the codec."""

import base64
import math
import struct

HEADER = bytes.fromhex("c301 e2a33dff55802237")

# The first and last code point of each UTF-8 length and each width of `str`, and some between.
ALPHABETS = [
    "\0 az~\x7f",
    "\x80é\xff",
    "\u0100ж\u07ff",
    "\u0800订\ud7ff\ue000\uffff",
    "\U00010000🌍\U0010ffff",
]


def blob_of(datum):
    """The blob around a datum, which is bytes or hex."""
    datum = bytes.fromhex(datum) if isinstance(datum, str) else datum
    return base64.b64encode(HEADER + datum).decode()


def varint(number):
    zigzag, groups = (number << 1) ^ (number >> 63), []
    while zigzag >= 0x80:
        groups.append(zigzag & 0x7F | 0x80)
        zigzag >>= 7
    return bytes([*groups, zigzag])


def nested(levels, wrap=lambda inner: [inner]):
    value = None
    for _ in range(levels):
        value = wrap(value)
    return value


def random_text(rng, length):
    """Runs from a few alphabets, so that both mixed and uniform stretches occur."""
    alphabets = rng.sample(ALPHABETS, rng.randint(1, 3))
    text = ""
    while len(text) < length:
        text += "".join(rng.choices(rng.choice(alphabets), k=rng.choice([1, 2, 5, 70])))
    return text[:length]


def random_value(rng, depth=4):
    match rng.randrange(9 if depth else 6):
        case 0:
            return rng.choice([None, True, False])
        case 1:
            bits = rng.randrange(64)
            return rng.choice([-(2**bits), 2**bits - 1, rng.randint(-(2**bits), 2**bits - 1)])
        case 2:
            (number,) = struct.unpack("d", rng.randbytes(8))
            return number if math.isfinite(number) else -0.0
        case 3:
            return rng.randbytes(rng.choice([0, 1, 2, 63, 64, 200]))
        case 4 | 5:
            return random_text(rng, rng.choice([0, 1, 2, 10, 64, 300]))
        case 6:
            return [random_value(rng, depth - 1) for _ in range(rng.randrange(6))]
        case _:
            keys = (random_text(rng, rng.choice([0, 1, 3, 70])) for _ in range(rng.randrange(8)))
            return {key: random_value(rng, depth - 1) for key in keys}
