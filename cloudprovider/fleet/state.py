"""One group's state: the cloud's latest reading, corrected for our writes that it does not show yet.

`instances()` has a placeholder for every machine that is expected and has no instance, so counting it gives the
target size that the autoscaler is told. Nothing here calls a cloud or reads a clock.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from cloudprovider.fleet.deferred import DeferredWrite, DeferredWrites
from cloudprovider.fleet.expectations import Expectations, Resize, Write
from cloudprovider.model.errors import NotReady
from cloudprovider.model.ids import IdScheme
from cloudprovider.model.instance import UNCONFIRMED, Instance, LaunchError, Reading, State

_PATIENCE = 3
"""After the autoscaler has tried this often to delete a failed launch, we stop listing it as failed."""
_OFFER_AGAIN_AFTER = 600.0
"""How long such a launch stays out of the list before the autoscaler may try again to give it up."""
_FAILS_WITHIN = 3600.0
"""How long after an increase the cloud may still report that it failed."""


@dataclass
class News:
    """What a reading revealed, for the log and the metrics."""

    failed_launches: list[LaunchError] = field(default_factory=list)
    failed_deletes: list[str] = field(default_factory=list)


class GroupState:
    def __init__(self, ids: IdScheme, new_placeholder_id: Callable[[], str]) -> None:
        self._key = ids.key
        self._new_id = new_placeholder_id
        self.reading = Reading(desired=0)
        self.deferred = DeferredWrites()
        self._members: dict[str, Instance] = {}
        self._slots: dict[str, LaunchError | None] = {}
        """Placeholders for machines that the cloud means to launch, oldest first."""
        self._lost: dict[str, LaunchError] = {}
        """Placeholders for a failed increase that left nothing in the cloud."""
        self._removals: dict[str, Write] = {}
        """Kept for a while after the instance has gone, in case a stale reading brings it back."""
        self._cancelled: set[str] = set()
        self._expected = Expectations()
        self._disturbed = False
        """Something else has removed a member, so a reading that lacks our increase may be current."""
        self._growths: dict[str, tuple[int, Write]] = {}
        self._unanswered_growth = 0
        """Machines of recent increases that got no answer. A stale reading can show as many slots by chance."""
        self._named: Counter[str] = Counter()
        self._muted_at: dict[str, float] = {}
        self._cloud_minimum = 0
        self._spellings: dict[str, str] = {}
        self._news = News()

    @property
    def live(self) -> int:
        return self.reading.live - len(self._unshown_removals)

    @property
    def size(self) -> int:
        """The size that the cloud will report once it shows all the writes that we have sent."""
        # While a member that we removed is still listed, the reported size may or may not count it.
        return max(self._expected.correct(self._shown, self._reported), self.live)

    @property
    def target(self) -> int:
        """The size that the autoscaler has been promised."""
        return self.size + len(self._lost) + len(self.deferred.slots) - len(self.deferred.machines)

    @property
    def settled(self) -> bool:
        """Whether the reading shows all our writes."""
        return self.size == self._reported and not (self._unshown_removals or self._expected.unanswered)

    @property
    def in_doubt(self) -> bool:
        """Whether `size` rests on a write that got no answer, or that others may have undone in part."""
        unanswered = self._expected.unanswered or not all(write.accepted for write in self._unshown_removals)
        return unanswered or (self._disturbed and self.size > self._shown)

    @property
    def least_size(self) -> int:
        """The cloud's size if every write that is in doubt, and every increase that it does not show, has failed."""
        confirmed = max(self.size - self._unanswered_growth, self.live)
        return min(confirmed, self._shown) if self.in_doubt or self._expected.hides_growth else confirmed

    @property
    def in_flight(self) -> bool:
        return (
            self.reading.busy
            or not self.settled
            or any(error or not self._is_muted(slot) for slot, error in self._slots.items())
            or any(member.state is not State.RUNNING for member in self._members.values())
        )

    @property
    def _unshown_removals(self) -> list[Write]:
        return [write for key, write in self._removals.items() if self._is_alive(key)]

    @property
    def _leaving(self) -> Collection[str]:
        return self.deferred.machines.union(self._removals) if self.deferred else self._removals

    @property
    def _reported(self) -> int:
        return max(self.reading.desired, self.reading.live)

    @property
    def _shown(self) -> int:
        return self._reported - len(self._unshown_removals)

    def not_coming(self) -> dict[str, LaunchError]:
        """Failed launches that cannot be given up, because of the cloud's minimum or because it refuses.

        They are left out of the list and of the target that the autoscaler is told. Listed with their error, they
        would make it try to fix this group in every loop and scale nothing else. Listed without, they would count
        as upcoming nodes before 1.36, and pods would wait for them.
        """
        failed = {slot: error for slot, error in self._slots.items() if error}
        required = len(failed) - max(self.size - self._cloud_minimum, 0) if failed else 0
        unmuted_last = sorted(failed, key=self._is_muted, reverse=True)
        return {
            slot: failed[slot]
            for index, slot in enumerate(unmuted_last)
            if index < required or self._is_muted(slot)
        }

    def instances(self) -> tuple[Instance, ...]:
        """The members, then the placeholders."""
        left_out, leaving = self.not_coming(), self._leaving
        placeholders = [
            Instance(slot, State.CREATING, None if self._is_muted(slot) else error, exists=False)
            for slot, error in (self._slots | self._lost | dict.fromkeys(self.deferred.slots)).items()
            if slot not in left_out
        ]
        return (*(self._as_listed(key, key in leaving) for key in self._members), *placeholders)

    def _as_listed(self, key: str, leaving: bool) -> Instance:
        member = self._members[key]
        state = State.DELETING if leaving else member.state
        error = member.error if state is State.CREATING and not self._is_muted(member.id) else None
        listed_id = self._spellings.get(key, member.id)
        if (listed_id, state, error) == (member.id, member.state, member.error):
            return member
        return replace(member, id=listed_id, state=state, error=error)

    def member(self, provider_id: str) -> Instance | None:
        return self._members.get(self._key(provider_id))

    def is_alive(self, provider_id: str) -> bool:
        """Whether the cloud still shows the instance as staying, whatever we have asked."""
        return self._is_alive(self._key(provider_id))

    def machines(self, provider_ids: Iterable[str]) -> list[Instance]:
        """The group's instances with these ids, except those that are being deleted or are queued to be."""
        keys, leaving = dict.fromkeys(map(self._key, provider_ids)), self._leaving
        return [self._members[key] for key in keys if self._is_alive(key) and key not in leaving]

    def slots(self, provider_ids: Iterable[str]) -> list[str]:
        return [slot for slot in dict.fromkeys(provider_ids) if slot in self._slots]

    def unfilled(self) -> list[str]:
        """Ids that have no machine, starting with those that are least likely to get one."""
        newest_first = reversed(self._slots)
        slots = sorted(newest_first, key=self._hope)
        reserved = [member.id for member in self.machines(self._members) if not member.exists]
        return [*self._lost, *reversed(self.deferred.slots), *slots, *reserved]

    def take_news(self) -> News:
        news, self._news = self._news, News()
        return news

    def observe(self, reading: Reading, started_at: float, cloud_minimum: int = 0) -> None:
        """Take in a reading that started after our latest write ended."""
        self._cloud_minimum = cloud_minimum
        before, staying = self._members, self._staying() if self._expected.resizes else set()
        self.reading = reading
        self._members = {self._key(member.id): member for member in reading.instances}
        self._news.failed_launches += [
            member.error
            for key, member in self._members.items()
            if member.error and member.state is State.CREATING and not (key in before and before[key].error)
        ]
        self._spellings = {key: text for key, text in self._spellings.items() if key in self._members}
        self._check_removals(before, started_at)
        same = {
            key
            for key in self.deferred.machines
            if self._is_alive(key) and before[key].uid == self._members[key].uid
        }
        self.deferred.discard(self.deferred.machines - same)
        if reading.current:
            self._expected.resizes.clear()
        unconfirmed = self._expected.look(self._shown, self._members.keys(), started_at)
        for token, error in (dict.fromkeys(unconfirmed, UNCONFIRMED) | dict(reading.failed_writes)).items():
            self.growth_failed(token, error)
        self._growths = {
            token: (count, write)
            for token, (count, write) in self._growths.items()
            if started_at < write.trusted_until + _FAILS_WITHIN
        }
        self._unanswered_growth = sum(
            count
            for count, write in self._growths.values()
            if not write.accepted and started_at <= write.trusted_until
        )
        # A newcomer may be on its way out by the time that we first see it.
        staying |= self._members.keys() - before.keys() - self._removals.keys()
        if self._expected.hides_growth:
            self._disturbed |= not staying <= self._staying()
        else:
            # This reading is believed. A later one looks stale again if the increase's machines have gone.
            self._disturbed = self.size < self._expected.asked
        self._fit_slots()
        if reading.unfilled_error and self.size <= self._reported:
            hopeful = [slot for slot, error in self._slots.items() if error is None]
            # The oldest slots are the ones that an arriving instance replaces.
            self._fail(hopeful[reading.launching :], reading.unfilled_error)
        listed = {*self._slots, *self._lost, *(member.id for member in reading.instances if member.error)}
        self._named = Counter({name: times for name, times in self._named.items() if name in listed})
        self._muted_at = {
            slot: self._muted_at.get(slot, started_at) for slot in self.not_coming() if self._is_muted(slot)
        }
        for slot, muted_at in list(self._muted_at.items()):
            if started_at - muted_at > _OFFER_AGAIN_AFTER:
                del self._named[slot], self._muted_at[slot]

    def _staying(self) -> set[str]:
        return {self._key(member.id) for member in self.machines(self._members)}

    def _check_removals(self, before: Collection[str], started_at: float) -> None:
        preempted = {key for key, one in self._removals.items() if one.token in self.reading.preempted}
        if again := sorted(preempted.intersection(before) - self._cancelled):
            # It goes first, because a queued increase may need the room that it makes.
            self.deferred.writes.insert(0, DeferredWrite(started_at, machines=again))
            self._expected.asked += len(again)
            self._removals = {key: one for key, one in self._removals.items() if key not in again}
        for key, write in list(self._removals.items()):
            overdue = started_at > write.trusted_until or write.token in self.reading.failed_writes
            member = self._members.get(key)
            if member is None:
                if overdue:
                    del self._removals[key]
            elif key not in before and member.state is State.CREATING:
                del self._removals[key]  # the cloud has given its id to a new machine
            elif overdue and self._is_alive(key):
                self.removal_failed([key])

    def defer(self, cause: NotReady, at: float, *, count: int = 0, machines: Iterable[str] = ()) -> None:
        slots = [self._new_id() for _ in range(count)]
        self.deferred.writes.append(DeferredWrite(at, cause, slots, list(map(self._key, machines))))

    def cancel_deletes(self, provider_ids: Iterable[str]) -> None:
        """Take these out of the queue, and do not queue them again if the cloud preempts their delete."""
        keys = set(map(self._key, provider_ids))
        self.deferred.discard(keys)
        self._cancelled = (self._cancelled | keys).intersection(self._removals)

    def deferred_failed(self, write: DeferredWrite, error: LaunchError) -> None:
        self._lost |= dict.fromkeys(write.slots, error)
        self._news.failed_launches += [error] * len(write.slots)
        self._news.failed_deletes += [self._members[key].id for key in write.machines]
        self.deferred.writes.remove(write)

    def grew(self, token: str, count: int, slots: Sequence[str] = ()) -> None:
        """`slots` are the increase's placeholders, if it was deferred."""
        self._growths[token] = (count, self._resized(token, count))
        self.deferred.discard(set(slots))
        self._slots |= dict.fromkeys(slots)
        self._fit_slots()

    def released(self, token: str, slots: Collection[str]) -> None:
        self._resized(token, -len(slots))
        for slot in slots:
            del self._slots[slot]

    def _resized(self, token: str, change: int) -> Resize:
        size, members = self.size, set(self._members) if self.settled else None
        self._disturbed &= self._expected.hides_growth
        self._expected.resizes.append(Resize(token, before=size, rising=change > 0, members=members))
        self._expected.asked = size + change
        return self._expected.resizes[-1]

    def removed(self, token: str, provider_ids: Collection[str]) -> None:
        self._expected.asked = self.size - len(provider_ids)
        self._removals |= dict.fromkeys(map(self._key, provider_ids), Write(token))
        self.deferred.discard(self._removals)
        self._cancelled.difference_update(map(self._key, provider_ids))

    def write_ended(self, token: str, *, accepted: bool, trusted_until: float) -> None:
        for write in (*self._removals.values(), *self._expected.resizes):
            if write.token == token:
                write.accepted, write.trusted_until = accepted, trusted_until

    def growth_failed(self, token: str, error: LaunchError) -> None:
        """An increase that the autoscaler counts on has failed: show it as failed placeholders."""
        if token in self._growths:
            count, missing = self._growths[token][0], self._withdraw(token)
            self._lost |= {self._new_id(): error for _ in range(missing)}
            self._news.failed_launches += [error] * missing
            self._fail(
                [slot for slot in reversed(self._slots) if not self._slots[slot]][: count - missing], error
            )

    def growth_deferred(self, token: str, cause: NotReady, at: float) -> None:
        """An increase that was recorded at its deadline turns out not to have been sent: queue it."""
        before = list(self._slots)
        self._withdraw(token)
        if slots := [slot for slot in before if slot not in self._slots]:
            self.deferred.writes.append(DeferredWrite(at, cause, slots))

    def _withdraw(self, token: str) -> int:
        """Stop expecting an increase. Returns how many of its machines the cloud's size does not include."""
        (count, _), expected = self._growths.pop(token), self._expected
        expected.drop(token)
        # Other increases that the reading does not show yet still stand.
        left = max(self._shown, expected.asked - count if expected.hides_growth else 0)
        missing = min(max(expected.asked - left, 0), count)
        expected.asked -= missing
        self._fit_slots()
        return missing

    def growth_refused(self, count: int, error: LaunchError) -> None:
        """The cloud refused an increase in time for the caller to get the error, so it leaves no placeholders."""
        self._news.failed_launches += [error] * count

    def release_failed(self, slots: Collection[str]) -> None:
        """Slots that we had stopped listing turn out to be still in the cloud."""
        self._expected.asked += len(slots)
        self._slots |= dict.fromkeys(slots)
        self.mute(slots)

    def removal_failed(self, provider_ids: Iterable[str]) -> None:
        for key in map(self._key, provider_ids):
            if self._removals.pop(key, None):
                self._expected.asked += 1
                self._news.failed_deletes.append(self._members[key].id)
        self._fit_slots()

    def named(self, provider_ids: Collection[str]) -> None:
        """Count an attempt by the autoscaler to delete these. See `_PATIENCE`."""
        self._named.update(self._lost.keys() & provider_ids)
        self._named.update(self.slots(provider_ids))
        self._named.update(member.id for member in self.machines(provider_ids) if member.error)
        # Without its error, a placeholder that the cloud knows nothing of would count as a machine on its way.
        self.forget(filter(self._is_muted, provider_ids))

    def forget(self, provider_ids: Iterable[str]) -> None:
        """Drop placeholders that the cloud knows nothing of."""
        for provider_id in provider_ids:
            self._lost.pop(provider_id, None)

    def mute(self, provider_ids: Iterable[str]) -> None:
        """Stop listing these as failed. See `not_coming`.

        While a failed launch stays listed with its error, the autoscaler tries to fix this group's size in
        every loop and scales nothing else.
        """
        for provider_id in provider_ids:
            self._named[provider_id] = _PATIENCE + 1

    def spell(self, provider_id: str) -> None:
        """List a member as its Node spells it: the autoscaler compares the two byte for byte."""
        if self.member(provider_id):
            self._spellings[self._key(provider_id)] = provider_id

    def _is_alive(self, key: str) -> bool:
        return key in self._members and self._members[key].state is not State.DELETING

    def _is_muted(self, provider_id: str) -> bool:
        return self._named[provider_id] > _PATIENCE

    def _hope(self, slot: str) -> int:
        return 1 if self._is_muted(slot) else 0 if self._slots[slot] else 2

    def _fail(self, slots: Iterable[str], error: LaunchError) -> None:
        for slot in slots:
            self._slots[slot] = error
            self._news.failed_launches.append(error)

    def _fit_slots(self) -> None:
        """Keep one placeholder for each missing machine. A new instance replaces one that has not failed, if any."""
        surplus = len(self._slots) - (self.size - self.live)
        if surplus > 0:
            for slot in sorted(self._slots, key=self._hope, reverse=True)[:surplus]:
                del self._slots[slot]
        self._slots |= {self._new_id(): None for _ in range(-surplus)}
