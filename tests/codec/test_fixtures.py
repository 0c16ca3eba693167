"""The protocol's own codec fixtures."""

import base64

import pytest

from durable_fast import codec
from durable_fast.errors import CodecError
from tests.support.shared import shared_json, shared_path


@pytest.fixture
def golden():
    return shared_json("fixtures/avro-value-v1-golden.json")


def test_golden_blobs_decode_and_encode_to_the_same_bytes(golden):
    scalars = {
        "null": lambda case: None,
        "boolean": lambda case: case["value"],
        "long": lambda case: int(case["value"]),
        "double": lambda case: float(case["value"]),
        "bytes": lambda case: base64.b64decode(case["value_base64"]),
        "string": lambda case: case["value"],
    }
    assert len(golden["cases"]) == 16
    for case in golden["cases"]:
        value = codec.decode(case["wire_base64"])
        assert codec.encode(value) == case["wire_base64"]
        if case["kind"] in scalars:
            assert repr(value) == repr(scalars[case["kind"]](case))
        else:
            assert type(value) is {"array": list, "map": dict}[case["kind"]]


def test_maps_written_in_another_order_are_equal(golden):
    (case,) = golden["alternate_map_orders"]
    one, other = codec.decode_many(case["wire_base64"])
    assert one == other
    assert list(one) != list(other)


def test_malformed_frames_raise_their_codes(golden):
    assert len(golden["malformed_frames"]) == 18
    for case in golden["malformed_frames"]:
        with pytest.raises(CodecError, match=f"^{case['error']}: "):
            codec.decode(case["wire_base64"])


def test_the_published_schema_has_the_published_fingerprint(golden):
    schema = shared_path("protocol/spec/durable_workflow.protocol.Value.v1.avsc").read_text()
    assert codec.fingerprint(schema) == golden["fingerprint"]


def regression(name):
    case = shared_json(f"fixtures/codec-regressions/{name}.json")
    return case, case["framing"]["wire_base64"]


def test_zero_round_trips():
    _, blob = regression("avro-value-v1-long-zero")
    assert codec.encode(0) == blob
    assert repr(codec.decode(blob)) == "0"


def test_base64_of_json_is_refused_with_the_python_sdks_code():
    _, blob = regression("raw-json-payload-rejected")
    with pytest.raises(CodecError, match=r"^invalid_payload_framing: "):
        codec.decode(blob)


def test_a_wrong_codec_is_refused_before_the_blob_is_read():
    case, blob = regression("root-task-codecs-rejected-before-decode")
    with pytest.raises(CodecError, match=r"^invalid_payload_framing: "):
        codec.decode(blob)
    for name in case["task_transport"]["payload_codec_cases"]:
        with pytest.raises(CodecError, match=r"^unsupported_payload_codec: "):
            codec.decode_envelope(blob, name.get("value"))
        with pytest.raises(CodecError, match=r"^unsupported_payload_codec: "):
            codec.decode_envelope({"codec": name.get("value"), "blob": blob})
