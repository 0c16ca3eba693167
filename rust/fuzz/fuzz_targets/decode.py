"""What must hold for any bytes: as a blob, as a datum, and as the text of a string."""

import sys
import types
from base64 import b64encode

HEADER = bytes.fromhex("c301e2a33dff55802237")


def string_datum(utf8):
    length, groups = len(utf8) * 2, []
    while length >= 0x80:
        groups.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([0x0A, *groups, length]) + utf8


def checker(core, package_folder):
    # The error classes are Python. A bare package loads them without the built extension.
    package = sys.modules["durable_fast"] = types.ModuleType("durable_fast")
    package.__path__ = [package_folder]
    from durable_fast.errors import CodecError

    def whatever_decodes_round_trips(blob):
        try:
            value = core.decode(blob)
        except CodecError:
            return
        again = core.encode(value)
        assert len(again) <= len(blob)
        assert repr(core.decode(again)) == repr(value)

    def text_agrees_with_cpython(utf8):
        blob = b64encode(HEADER + string_datum(utf8)).decode()
        try:
            text = core.decode(blob)
        except CodecError:
            assert utf8.decode(errors="ignore").encode() != utf8
        else:
            assert text == utf8.decode()
            assert core.encode(text) == blob

    def check(data):
        whatever_decodes_round_trips(data)
        whatever_decodes_round_trips(b64encode(HEADER + data))
        text_agrees_with_cpython(data)
        text_agrees_with_cpython(data.decode(errors="ignore").encode())

    return check
