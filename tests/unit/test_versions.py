"""What a peer of another release or protocol may send, and which stored jobs are read."""

import re

import pytest

from mpj.core import messages as m
from mpj.core.errors import UserError
from mpj.core.version import PROTOCOL
from mpj.net import frames
from mpj.scheduler.stored_job import StoredJob


def received(greeting, frame):
    decoder = frames.Decoder()
    for byte in b"Welcome" + greeting + frame:
        decoder.feed(bytes([byte]))
        message = decoder.next()
    return message


def greeting(protocol):
    return b"mpjrun protocol %d release 99.0\nmpjrun 0.1.0\n" % protocol


def test_the_first_release_finds_its_own_greeting_in_ours():
    found = re.search(rb"mpjrun (\d[!-~]{0,40})\n", frames.GREETING)
    assert (found[1], found.end()) == (b"0.1.0", len(frames.GREETING))


def test_any_release_with_our_protocol_may_send_a_job():
    assert received(greeting(PROTOCOL), frames.encode(m.Go())) == m.Go()


@pytest.mark.parametrize("message", [m.AdminRequest("halt"), m.Watch(1), m.Heartbeat(), m.Refused("no", 1)], ids=repr)
def test_administration_and_liveness_cross_protocols(message):
    assert received(greeting(PROTOCOL + 1), frames.encode(message)) == message


@pytest.mark.parametrize("frame", [frames.encode(m.Survey({})), b"\0\0\0\5\x91\xa3New"], ids=["known", "unknown"])
def test_a_job_in_another_protocol_is_refused_in_words_for_each_end(frame):
    with pytest.raises(frames.OtherProtocol, match=r"^it runs mpjrun 99\.0 \(protocol 99\) and this is") as refusal:
        received(greeting(99), frame)
    assert "this is 99.0 (protocol 99)" in refusal.value.answer.message


@pytest.mark.parametrize(
    ("text", "said"), [('{"version": 5, "spec": []}', "version 5"), ('{"version": 1}', "cannot read"), ("{", "cannot")]
)
def test_a_stored_job_that_is_newer_or_damaged_is_refused(text, said):
    with pytest.raises(UserError, match=said):
        StoredJob.unpack(text)
