"""Reading a request one option at a time gives what the protobuf library gives for the whole."""

import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

from cloudprovider.rpc.expander.request import MOST_FIELDS, read_options
from cloudprovider.rpc.generated.expander_pb2 import BestOptionsRequest
from tests.support.expander import GENERATIONS, field, pods, request

FIXED_32, FIXED_64 = b"\x35abcd", b"\x31abcdefgh"

unknown_fields = st.sampled_from([FIXED_32, FIXED_64, field(6, -1), field(300, "later")])
option_fields = st.one_of(
    st.builds(field, st.just(1), st.sampled_from(["a", "b"])),
    st.builds(field, st.just(2), st.sampled_from([1, 300, -1])),
    st.builds(field, st.sampled_from([4, 5]), st.sampled_from([b"x", b"y", b"z" * 200])),
    unknown_fields,
)
options = st.lists(option_fields, max_size=4).map(lambda fields: field(1, b"", *fields))


def read(data, read_pod=bytes):
    return [(one.nodeGroupId, one.nodeCount, placed) for one, placed in read_options(data, read_pod)]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(options | unknown_fields, max_size=5))
def test_fields_may_come_in_any_order_and_unknown_ones_are_skipped(fields):
    data = b"".join(fields * 2)
    whole = BestOptionsRequest.FromString(data).options
    assert read(data) == [(one.nodeGroupId, one.nodeCount, set(one.podBytes or one.pod)) for one in whole]


@pytest.mark.parametrize("release", GENERATIONS)
def test_a_list_of_pods_is_decoded_once_however_many_options_carry_it(release):
    lists, decoded = [pods(3), pods(3)[::-1], pods(2)], []
    offered = {"g" * number: (100 * number, placed) for number, placed in enumerate(lists * 3, 1)}
    assert len(read(request(offered, release), decoded.append)) == 9
    assert decoded == [one for placed in lists for one in placed]


def test_lists_of_one_size_that_differ_only_at_the_end_are_told_apart():
    first, second, third = pods(3)
    offered = {"a": (1, [first, second]), "b": (1, [first, third]), "c": (1, [first, second])}
    assert read(request(offered)) == [(group, 1, set(placed)) for group, (_, placed) in offered.items()]


def test_an_option_that_is_cut_within_a_field_is_refused():
    fields = [field(1, "a"), field(2, 300), FIXED_64, *(field(5, one) for one in pods(2))]
    for index, last in enumerate(fields):
        for end in range(1, len(last)):
            with pytest.raises(DecodeError):
                read(field(1, *fields[:index], last[:end]) + field(3, "x" * 100))


@pytest.mark.parametrize("enclose", [bytes, lambda fields: field(1, fields)], ids=["request", "option"])
def test_fields_past_the_limit_are_refused(enclose):
    with pytest.raises(DecodeError, match="more than the limit"):
        read(enclose(field(6, 0) * (MOST_FIELDS + 1)))


@pytest.mark.parametrize(
    "data",
    [
        b"\x00\x00",
        b"\x0f",
        b"\x08" + b"\xff" * 11,
        field(1, field(1, "a"))[:-1],
    ],
    ids=["field 0", "no such wire type", "endless number", "cut short"],
)
def test_a_damaged_request_is_refused(data):
    with pytest.raises(DecodeError):
        read(data)
