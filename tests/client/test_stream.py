import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DATA

from attnsweep.client.stream import MOST_EVENT_BYTES, Reply, StreamError

END = {"choices": [{"text": "", "finish_reason": "length"}]}


def event(payload, ending="\n", space=" "):
    return f"data:{space}{json.dumps(payload, ensure_ascii=False)}{ending * 2}".encode()


def text(piece):
    return {"choices": [{"text": piece}]}


def delta(**fields):
    return {"choices": [{"delta": fields}]}


def read(*pieces):
    """Piece n arrives at second n."""
    reply = Reply()
    for at, piece in enumerate(pieces, 1):
        reply.feed(piece if isinstance(piece, bytes) else event(piece), at)
    reply.close(len(pieces))
    return reply


@given(
    tokens=st.lists(st.text(min_size=1), min_size=1, max_size=8),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    space=st.sampled_from(["", " "]),
    comment=st.booleans(),
    done=st.booleans(),
    data=st.data(),
)
def test_a_split_at_any_byte_changes_nothing(tokens, ending, space, comment, done, data):
    ping = f": ping{ending}".encode() if comment else b""
    events = [*map(text, tokens), END, {"choices": [], "usage": {"completion_tokens": 99}}]
    body = b"".join(ping + event(each, ending, space) for each in events)
    body += f"data:{space}[DONE]{ending * 2}".encode() if done else b""
    cuts = sorted(data.draw(st.sets(st.integers(0, len(body)))))
    reply = read(*(body[start:end] for start, end in itertools.pairwise([0, *cuts, len(body)])))
    assert reply.text.decode() == "".join(tokens)
    assert (len(reply.itl_us), reply.usage.completion_tokens) == (len(tokens) - 1, 99)


def test_only_events_that_carry_a_token_are_stamped():
    reply = read(
        delta(role="assistant"),
        delta(content=""),
        delta(reasoning_content="hm"),
        delta(reasoning="so"),
        delta(content=None),
        delta(tool_calls=[{"function": {"arguments": "{"}}]),
        delta(content="ok"),
        END,
    )
    assert (reply.first_token_at, reply.last_token_at) == (3, 7)
    assert list(reply.itl_us) == [1_000_000, 2_000_000, 1_000_000]


def test_a_token_with_no_text_shows_in_a_running_count():
    counted = [text("") | {"usage": {"completion_tokens": count}} for count in (0, 1, 1, 2)]
    reply = read(*counted, END)
    assert (reply.first_token_at, reply.last_token_at) == (2, 4)


def test_usage_may_ride_on_the_finishing_event_or_be_absent():
    assert read(text("a"), END | {"usage": {"completion_tokens": 5}}).usage.completion_tokens == 5
    assert read(text("a"), END).usage is None


def test_a_real_speculative_stream_has_more_tokens_than_events():
    reply = read((DATA / "flashinfer-fp8-ngram.sse").read_bytes())
    assert reply.usage.completion_tokens == len(reply.text.split()) > len(reply.itl_us) + 1


@pytest.mark.parametrize(
    ("pieces", "reason"),
    [
        ([text("a")], "no finish reason"),
        ([text("a"), b"data: [DONE]\n\n"], "no finish reason"),
        ([text("a"), {"error": {"message": "boom"}}, END], "error event: boom"),
        ([text("a"), b'event: error\ndata: {"message": "boom"}\n\n', END], "error event: boom"),
        ([b'{"error": {"message": "boom"}}'], "not an event stream: boom"),
        ([text("a"), b"data: {broken\n\n", END], "unreadable event"),
        ([text("a"), {"choices": [{"finish_reason": "abort"}]}], "'abort'"),
        ([END], "no tokens"),
        ([b"data: " + b"x" * MOST_EVENT_BYTES], "larger than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_reply_is_never_a_success(pieces, reason):
    with pytest.raises(StreamError, match=reason):
        read(*pieces)
