"""Reads a BestOptions request one option at a time. A request that is damaged or past the limit raises `DecodeError`.

Each option carries every pod that it places, so a request is mostly a few lists of pods, each sent many times.
Decoding it whole would copy all of them. Here the options are found in the encoded bytes, and a list of pods that
is the same as a recent one is only compared.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from google.protobuf.message import DecodeError

from cloudprovider.rpc.expander.ranking import Pod
from cloudprovider.rpc.generated import expander_pb2 as wire

MOST_FIELDS = 100_000
"""In a request, or before an option's first pod. The autoscaler sends at most three for each group."""

_LISTS_OF_A_SIZE = 8
"""How many are remembered. The autoscaler orders the same pods differently for groups of different shapes."""
_POD_FIELDS = {wire.Option.POD_FIELD_NUMBER, wire.Option.PODBYTES_FIELD_NUMBER}
_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
"""In bytes, by protobuf wire type."""


@dataclass(frozen=True)
class _PodList:
    """An option from its first pod on."""

    encoded: memoryview
    pods: frozenset[Pod]
    other_fields: bytes
    """The autoscaler sends the pods last, but protobuf allows any order."""


def read_options(
    request: bytes, read_pod: Callable[[bytes], Pod]
) -> Iterator[tuple[wire.Option, frozenset[Pod]]]:
    """Each option without its pods, and the pods."""
    view = memoryview(request)
    by_size = defaultdict[int, deque[_PodList]](lambda: deque(maxlen=_LISTS_OF_A_SIZE))
    for number, _, start, end in _embedded_fields(view, 0, len(view)):
        if number != wire.BestOptionsRequest.OPTIONS_FIELD_NUMBER:
            continue
        fields = _embedded_fields(view, start, end)
        first_pod = next((at for field, at, _, _ in fields if field in _POD_FIELDS), end)
        recent = by_size[end - first_pod]
        listed = next((one for one in recent if request.startswith(one.encoded, first_pod)), None)
        if listed is None:
            recent.append(listed := _read_pods(view[first_pod:end], read_pod))
        yield wire.Option.FromString(request[start:first_pod] + listed.other_fields), listed.pods


def _read_pods(encoded: memoryview, read_pod: Callable[[bytes], Pod]) -> _PodList:
    option = wire.Option.FromString(bytes(encoded))
    pods = frozenset(map(read_pod, option.podBytes or option.pod))
    del option.podBytes[:], option.pod[:]
    return _PodList(encoded, pods, option.SerializeToString())


def _embedded_fields(data: memoryview, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each length-delimited field's number, where its tag starts, and where its value starts and ends."""
    count = 0
    while at < end:
        if (count := count + 1) > MOST_FIELDS:
            raise DecodeError(f"the request has more than the limit of {MOST_FIELDS} fields")
        tag, value_at = _varint(data, at)
        number, wire_type = divmod(tag, 8)
        if wire_type in _FIXED_SIZES:
            value_end = value_at + _FIXED_SIZES[wire_type]
        elif wire_type == _VARINT:
            _, value_end = _varint(data, value_at)
        elif wire_type == _LENGTH_DELIMITED:
            size, value_at = _varint(data, value_at)
            value_end = value_at + size
        else:
            raise DecodeError("the request has a field of an unknown wire type")
        if not number or value_end > end:
            raise DecodeError("the request is cut short or damaged")
        if wire_type == _LENGTH_DELIMITED:
            yield number, at, value_at, value_end
        at = value_end


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = 0
    for index, byte in enumerate(data[at : at + 10]):
        number |= byte % 128 << 7 * index
        if byte < 128:
            return number, at + index + 1
    raise DecodeError("the request is cut short or damaged")
