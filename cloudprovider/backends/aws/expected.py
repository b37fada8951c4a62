"""What our latest writes left in each group, to tell a stale description from a current one.

The fleet tells them apart by counting machines. That fails in a weighted group, where one heavy instance
fills several slots, and while AWS runs replacements above the desired capacity. In those groups the desired
capacity is compared with what we wrote instead.

Such a group's next read or write waits until AWS shows that capacity. In a weighted group that can take all of
`READ_LAG`, if another writer has changed it since.
"""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from cachetools import TLRUCache

from cloudprovider.backends.api import READ_LAG
from cloudprovider.backends.aws.asg import Asg
from cloudprovider.backends.aws.sizes import Sizes
from cloudprovider.model.instance import State

_MOST_GROUPS = 10_000
_SURPLUS_LIFE = 120.0
"""AWS may meet an increase by keeping an instance that it would have ended. No launch is awaited after this."""


@dataclass
class _Left:
    desired: int
    until: float
    earlier: frozenset[int] = frozenset()
    """The desired capacities that a stale description can show."""
    ended: Mapping[str, float] = field(default_factory=dict)
    """Instances that we terminated, and until when a stale description can still count each."""
    accepted: frozenset[str] = frozenset()
    """Of `ended`: those whose termination AWS has accepted."""
    is_checked: bool = False
    """The fleet cannot judge this group's descriptions by counting machines."""


@dataclass(frozen=True)
class _Surplus:
    """Units that a group had above its wanted capacity when we raised that."""

    units: int
    weights: Mapping[str, int]
    """Of each instance that the group had then."""
    until: float


class Expected:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._left: TLRUCache[str, _Left] = TLRUCache(_MOST_GROUPS, lambda _, one, __: one.until, clock)
        self._surpluses: TLRUCache[str, _Surplus] = TLRUCache(
            _MOST_GROUPS, lambda _, one, __: one.until, clock
        )
        self._lock = threading.Lock()

    def wrote(self, asg: Asg, desired: int, *ended: str, accepted: bool) -> None:
        """The write was accepted, or may have been."""
        now = self._clock()
        # The fleet takes a starting instance that reappears for a new machine with a reused id.
        was_starting = any(one.state is State.CREATING and one.instance_id in ended for one in asg.members)
        with self._lock:
            last = self._left.get(asg.name, _Left(asg.desired, 0))
            recent = {name: until for name, until in last.ended.items() if until > now}
            self._left[asg.name] = _Left(
                desired,
                now + READ_LAG,
                last.earlier | {last.desired, asg.desired},
                recent | dict.fromkeys(ended, now + READ_LAG),
                last.accepted.intersection(recent).union(ended if accepted else ()),
                last.is_checked or was_starting or _cannot_be_counted(asg),
            )

    def raising(self, sizes: Sizes) -> None:
        """Before an increase. Its machines come on top of the instances that AWS is about to end."""
        weights = {one.instance_id: sizes.weight(one) for one in sizes.asg.members if one.counts}
        with self._lock:
            self._surpluses[sizes.asg.name] = _Surplus(sizes.extra, weights, self._clock() + _SURPLUS_LIFE)

    def forget_surplus(self, name: str) -> None:
        """The desired capacity has been raised to cover it, so no launch will come on top."""
        with self._lock:
            self._surpluses.pop(name, None)

    def surplus_left(self, asg: Asg) -> int:
        """How much of the surplus that the latest increase found is still there."""
        with self._lock:
            surplus = self._surpluses.get(asg.name)
        if surplus is None or not surplus.units:
            return 0
        present = {member.instance_id for member in asg.members if member.counts}
        return max(surplus.units - sum(surplus.weights[gone] for gone in surplus.weights.keys() - present), 0)

    def corrected(self, asg: Asg) -> Asg:
        """AWS can show a termination's decrement before its state. That instance must not pass for a surplus."""
        left = self._latest(asg.name)
        if left is None or not left.accepted or asg.is_weighted or asg.desired != left.desired:
            return asg
        if not _is_above_desired(asg):
            return asg
        members = (
            replace(one, lifecycle="Terminating") if one.counts and one.instance_id in left.accepted else one
            for one in asg.members
        )
        return replace(asg, members=tuple(members))

    def shows(self, asg: Asg) -> bool | None:
        """Whether the description is newer than our writes. None if the fleet can tell, or there are none."""
        if (left := self._latest(asg.name)) is None:
            return None
        left.is_checked |= _cannot_be_counted(asg)
        if not left.is_checked:
            return None
        if any(member.counts and member.instance_id in left.ended for member in asg.members):
            return False
        # A capacity that we have never seen is another writer's.
        return asg.desired == left.desired or not (asg.is_weighted or asg.desired in left.earlier)

    def inherit(self, name: str, earlier: "Expected") -> None:
        with self._lock, earlier._lock:
            if left := earlier._left.get(name):
                self._left[name] = left
            if surplus := earlier._surpluses.get(name):
                self._surpluses[name] = surplus

    def _latest(self, name: str) -> _Left | None:
        with self._lock:
            return self._left.get(name)


def _cannot_be_counted(asg: Asg) -> bool:
    return asg.is_weighted or _is_above_desired(asg)


def _is_above_desired(asg: Asg) -> bool:
    return sum(member.counts for member in asg.members) > asg.desired
