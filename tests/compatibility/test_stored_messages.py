"""The messages that cross builds, as commit 9d6c4f0 encoded them: to any daemon, and between a job and the scheduler.

msgspec takes tags and fields from names, so a rename can break them.
"""

import io
import json

import msgspec
import pytest
from support.samples import SAMPLES, extends

from mpj.net import frames, records
from mpj.scheduler import protocol


def lines_of(name):
    return (SAMPLES / f"{name}.jsonl").read_bytes().splitlines(keepends=True)


def decoded(sample):
    decoder = frames.Decoder(greeted=True)
    decoder.feed(bytes.fromhex(sample["frame"]))
    return decoder.next()


ADMIN_MESSAGES = list(map(json.loads, lines_of("admin_messages")))
SCHEDULER_MESSAGES = [
    pytest.param(line, union, id=json.loads(line)["type"])
    for name, union in [("questions", protocol.Question), ("answers", protocol.Answer)]
    for line in lines_of(f"scheduler_{name}")
]


@pytest.mark.parametrize("sample", ADMIN_MESSAGES, ids=lambda sample: sample["tag"])
def test_a_daemons_message_keeps_its_tag_and_its_fields_in_order(sample):
    message = decoded(sample)
    new, old = (msgspec.msgpack.decode(frame[4:]) for frame in (frames.encode(message), bytes.fromhex(sample["frame"])))
    assert extends(new, old), (new, old)
    assert extends([field.encode_name for field in msgspec.structs.fields(message)], sample["fields"])


@pytest.mark.parametrize(("line", "union"), SCHEDULER_MESSAGES)
def test_a_schedulers_message_keeps_its_tag_and_its_fields(line, union):
    new = json.loads(records.encode(records.read(io.BytesIO(line), union)))
    assert extends(new, json.loads(line)), new


@pytest.mark.parametrize("new", [{"b": [1, 2]}, {"a": [2, 1]}, {"a": [1]}, {"a": None}])
def test_the_comparison_sees_a_field_that_was_renamed_moved_or_lost(new):
    assert not extends(new, {"a": [1, 2]})
