import math

import pytest

from cloudprovider.model.errors import Reason, Rejected
from cloudprovider.model.group import Bounds
from cloudprovider.model.instance import State
from tests.aws.helpers import (
    fail_increase,
    once_before,
    requirements,
    sizes_written,
    terminations,
    weighted_overrides,
)
from tests.fakes.aws import is_action, wire
from tests.fakes.aws.group import STOCK_OUT
from tests.fakes.aws.wire import AwsError
from tests.fakes.server import HANG_UP, Response

SET_DESIRED = is_action("SetDesiredCapacity")
TERMINATE = is_action("TerminateInstanceInAutoScalingGroup")


def error(code, status=400):
    return wire.failure("autoscaling", AwsError(code, "no", status))


@pytest.fixture
def dry(harness, aws, start):
    """A group of two whose increase by three has failed."""
    group = aws.add_group("g", size=2)
    group.failure, group.reaction_time = STOCK_OUT, 1
    start()
    group.placeholders = fail_increase(harness, "g", 3)
    return group


def settled(harness, aws, size):
    harness.advance(120)
    assert len(aws.machines("g")) == harness.status("g").target == size
    assert aws.victims == set()


class TestGivingUpSlots:
    def test_only_the_named_slots_go(self, harness, aws, dry):
        harness.delete("g", dry.placeholders[:1])
        assert sizes_written(aws) == [5, 4]
        assert aws.sent("SetDesiredCapacity")[-1]["HonorCooldown"] is False

    def test_a_launch_under_way_keeps_its_slot(self, harness, aws, dry):
        dry.record("Launching a new EC2 instance: i-0abc", "InProgress", aws.clock())
        harness.delete("g", dry.placeholders)
        assert sizes_written(aws) == [5, 3]

    def test_a_launch_that_begins_during_the_write_gets_its_slot_back(self, harness, aws, dry):
        once_before(
            aws, SET_DESIRED, lambda: dry.record("Launching a new EC2 instance", "InProgress", aws.clock())
        )
        harness.delete("g", dry.placeholders)
        assert sizes_written(aws) == [5, 2, 3]

    @pytest.mark.parametrize("trouble", ["lost answer", "stale reads", "throttled repair"])
    def test_the_race_is_repaired_despite_more_trouble(self, harness, aws, dry, trouble):
        def race():
            dry.launch("Pending")
            if trouble == "lost answer":
                aws.lose_next_answer()
            elif trouble == "stale reads":
                aws.stale_reads = 2
            else:
                aws.fail(lambda one: one.form.get("DesiredCapacity") == "3", aws.throttled)

        once_before(aws, SET_DESIRED, race)
        harness.delete("g", dry.placeholders)
        settled(harness, aws, 3)

    def test_an_instance_that_shows_up_after_the_answer_is_kept(self, harness, aws, dry):
        harness.delete("g", dry.placeholders)
        harness.advance(10)
        dry.catch_up(aws.clock())
        dry.reaction_time = 10
        dry.launch("Pending")
        dry.wake()
        settled(harness, aws, 3)

    def test_another_writers_scale_in_is_not_undone(self, harness, aws, dry):
        harness.delete("g", dry.placeholders)
        dry.acts_at, dry.reaction_time = None, 20
        dry.set_desired(1)
        harness.advance(120)
        assert sizes_written(aws) == [5, 2]

    def test_a_removal_during_the_watch_is_not_bought_back(self, harness, aws, dry):
        harness.delete("g", dry.placeholders[:2])
        named = dry.machines[0]
        dry.launch()

        def show_the_decrement_first(_):
            dry.acts_at, named.state, named.moves_at = None, "InService", None
            return wire.encode("autoscaling", "TerminateInstanceInAutoScalingGroup", {})

        aws.fail(TERMINATE, show_the_decrement_first, after_effect=True)
        harness.delete("g", [named.provider_id])
        harness.advance(10)
        assert (sizes_written(aws), dry.desired) == ([5, 3], 2)

    def test_an_instance_that_had_a_slot_does_not_undo_another_writers_scale_in(self, harness, aws, dry):
        harness.delete("g", dry.placeholders[:2])
        dry.launch()
        harness.advance(10)
        dry.acts_at, dry.reaction_time = None, 20
        dry.set_desired(2)
        harness.advance(120)
        assert sizes_written(aws) == [5, 3]

    def test_the_repair_waits_for_no_other_read(self, harness, aws, dry):
        once_before(aws, SET_DESIRED, lambda: dry.launch("Pending"))
        harness.delete("g", dry.placeholders)
        lowering, repair = (aws.calls.index(call) for call in aws.writes[1:])
        assert repair - lowering == 2

    def test_protection_saves_the_old_machines_when_the_repair_cannot_be_made(self, harness, aws, dry):
        old = aws.machines("g")
        for machine in dry.machines:
            machine.protected = True

        def race():
            dry.launch("Pending")
            aws.fail(lambda one: one.form.get("DesiredCapacity") == "3", aws.throttled, times=math.inf)

        once_before(aws, SET_DESIRED, race)
        harness.delete("g", dry.placeholders)
        harness.advance(120)
        assert aws.machines("g") == old
        assert harness.status("g").target == 2

    def test_nothing_is_lowered_while_the_launches_cannot_be_read(self, harness, aws, dry):
        aws.fail(is_action("DescribeScalingActivities"), aws.throttled, times=math.inf)
        with pytest.raises(Rejected, match="under way"):
            harness.delete("g", dry.placeholders)
        assert sizes_written(aws) == [5]

    def test_slots_and_a_machine_in_one_call(self, harness, aws, dry):
        kept, named = sorted(aws.machines("g"))
        harness.delete("g", [named, *dry.placeholders])
        settled(harness, aws, 1)
        assert aws.machines("g") == {kept}


class TestWrites:
    @pytest.mark.parametrize("answer", [HANG_UP, Response(500), Response(503), Response(200, "<cut")])
    def test_a_write_in_doubt_is_sent_once(self, harness, aws, start, monkeypatch, answer):
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "10")
        aws.add_group("g", size=3)
        start()
        aws.fail(TERMINATE, answer, after_effect=True)
        harness.delete("g", [min(aws.machines("g"))])
        aws.fail(SET_DESIRED, answer, after_effect=True)
        harness.increase("g", 2)
        settled(harness, aws, 4)
        assert len(aws.writes) == 2

    @pytest.mark.parametrize(
        "refusal", [error("Throttling"), error("ScalingActivityInProgress"), error("ResourceContention", 500)]
    )
    def test_a_write_that_changed_nothing_is_tried_again(self, harness, aws, start, refusal):
        aws.add_group("g", size=3)
        start()
        aws.fail(SET_DESIRED, refusal)
        aws.fail(TERMINATE, refusal)
        harness.increase("g", 2)
        harness.delete("g", [min(aws.machines("g"))])
        settled(harness, aws, 4)

    def test_a_batch_that_is_throttled_halfway_can_be_repeated(self, harness, aws, start):
        aws.add_group("g", size=4)
        start()
        kept, *named = sorted(aws.machines("g"))
        aws.fail(lambda one: named[1].endswith(one.form.get("InstanceId", "?")), aws.throttled)
        harness.delete("g", named)  # A delete that the cloud took in part succeeds.
        assert harness.status("g").target == 3
        harness.delete("g", named)
        settled(harness, aws, 1)
        assert aws.machines("g") == {kept}

    def test_an_instance_that_vanishes_under_the_call_is_done(self, harness, aws, start):
        group = aws.add_group("g", size=2)
        start()
        once_before(aws, TERMINATE, lambda: group.machines.pop(0))
        harness.delete("g", [min(aws.machines("g"))])
        assert len(terminations(aws)) == 1

    def test_stale_reads_cause_no_second_write(self, harness, aws, start):
        aws.add_group("g", size=4)
        start()
        for named in sorted(aws.machines("g"))[:2]:
            harness.delete("g", [named])
            aws.stale_reads = 2
        harness.increase("g", 3)
        settled(harness, aws, 5)
        assert len(aws.launched) == 7

    def test_a_stale_read_of_a_deleted_starting_instance_does_not_keep_the_minimum(self, harness, rig, aws):
        group = aws.add_group("g", size=2)
        group.desired, group.boot_time = 3, 600
        starting = group.launch("Pending")
        harness.start(rig.connect(), {"overrides": [{"match": {"name": "g"}, "minSize": 2}]})
        harness.delete("g", [starting.provider_id])
        harness.advance(12)
        aws.stale_reads = 1
        with pytest.raises(Rejected, match="below its minimum"):
            harness.delete("g", [min(aws.machines("g"))])

    def test_a_denied_write_names_its_action(self, harness, aws, start):
        aws.add_group("g")
        aws.denied = {"autoscaling:SetDesiredCapacity"}
        start()
        with pytest.raises(Rejected, match="autoscaling:SetDesiredCapacity") as refusal:
            harness.increase("g", 1)
        assert refusal.value.reason is Reason.DENIED

    def test_a_maximum_lowered_since_the_listing_is_respected(self, harness, aws, start):
        group = aws.add_group("g")
        start()
        group.max_size = 1
        with pytest.raises(Rejected, match="MaxSize of 1"):
            harness.increase("g", 2)
        assert aws.writes == []

    def test_a_suspended_launch_fails_at_once(self, harness, aws, start):
        group = aws.add_group("g")
        group.suspended, group.desired = {"Launch"}, 1
        start()
        assert [one.error.code for one in harness.failed("g")] == ["LaunchSuspended"]
        with pytest.raises(Rejected, match="suspended"):
            harness.increase("g", 1)
        assert aws.writes == []


class TestStates:
    @pytest.mark.parametrize(
        ("lifecycle", "state", "counts"),
        [
            *((name, State.CREATING, True) for name in ("Pending", "Pending:Wait", "Pending:Proceed")),
            *(
                (name, State.RUNNING, True)
                for name in ("InService", "Quarantined", "ReplacingRootVolume", "New")
            ),
            *((name, State.RUNNING, False) for name in ("EnteringStandby", "Standby")),
            *((name, State.DELETING, False) for name in ("Terminating:Retained", "Terminated", "Detaching")),
            *((name, None, False) for name in ("Warmed:Stopped", "Warmed:Pending", "Warmed:Terminating")),
        ],
    )
    def test_lifecycle(self, harness, aws, start, lifecycle, state, counts):
        group = aws.add_group("g", size=1)
        group.machines[0].state = lifecycle
        start()
        instances = harness.status("g").instances
        assert [one.state for one in instances if one.exists] == ([state] if state else [])
        assert sum(not one.exists for one in instances) == (0 if counts else 1)

    def test_a_standby_instance_is_outside_the_desired_capacity(self, harness, aws, start):
        group = aws.add_group("g", size=2, min_size=1)
        parked = group.launch("Standby")
        start()
        assert (harness.status("g").target, harness.status("g").bounds) == (3, Bounds(2, 11))
        harness.increase("g", 1)
        harness.delete("g", [parked.provider_id])
        settled(harness, aws, 3)
        assert group.desired == 3

    def test_removing_a_protected_surplus_leaves_the_desired_capacity(self, harness, aws, start):
        group = aws.add_group("g", size=4)
        for machine in group.machines:
            machine.protected = True
        group.desired = 3
        start()
        harness.delete("g", sorted(aws.machines("g"))[:2])
        settled(harness, aws, 2)
        assert group.desired == 2


class TestWeights:
    @pytest.fixture
    def group(self, aws):
        group = aws.add_group("g", max_size=21, overrides=weighted_overrides(m5_xlarge=4, m5_2xlarge=8))
        group.weight = 4
        return group

    def test_sizes_and_bounds_are_in_machines(self, harness, aws, start, group):
        start()
        assert harness.status("g").bounds == Bounds(0, 5)
        harness.increase("g", 5)
        settled(harness, aws, 5)
        harness.delete("g", [min(aws.machines("g"))])
        settled(harness, aws, 4)
        assert group.desired == 16

    def test_the_minimum_holds_whichever_machine_is_picked(self, harness, start, group):
        group.min_size, group.desired = 8, 16
        for weight in (8, 4, 4):
            group.launch(weight=weight)
        start()
        assert harness.status("g").bounds == Bounds(2, 4)

    def test_open_slots_count_toward_a_configured_minimum_as_the_fewest_machines_that_fill_them(
        self, harness, rig, aws, group
    ):
        group.desired, group.weight, group.reaction_time = 4, 8, 5
        named = group.launch(weight=4)
        harness.start(rig.connect(), {"overrides": [{"match": {"name": "g"}, "minSize": 2}]})
        harness.increase("g", 2)
        with pytest.raises(Rejected, match="below its minimum"):
            harness.delete("g", [named.provider_id])
        settled(harness, aws, 2)

    def test_an_overshoot_that_a_preemption_has_ended_is_not_bought_again(
        self, harness, rig, aws, start, group
    ):
        group.desired = 8
        lost, _ = group.launch(weight=4), group.launch(weight=8)
        start()
        rig.preempt("g", lost.provider_id)
        aws.stale_reads = 1
        harness.increase("g", 1)
        assert sizes_written(aws) == [12]

    def test_an_overshoot_can_be_built_on_and_removed(self, harness, aws, start, group):
        group.weight = 8
        start()
        harness.increase("g", 1)
        settled(harness, aws, 1)
        harness.increase("g", 1)
        settled(harness, aws, 2)
        harness.delete("g", sorted(aws.machines("g")))
        settled(harness, aws, 0)
        assert (group.desired, len(aws.launched)) == (0, 2)

    def test_a_removal_from_an_overshot_group_costs_no_lighter_machine(self, harness, aws, start, group):
        group.desired = 16
        _, named, _ = (group.launch(weight=weight) for weight in (4, 8, 8))
        start()
        harness.delete("g", [named.provider_id])
        settled(harness, aws, 2)
        assert group.desired == 12

    @pytest.mark.parametrize("desired", [14, 16])
    def test_a_removal_from_a_group_past_its_maximum_costs_no_lighter_machine(
        self, harness, aws, start, group, desired
    ):
        group.desired, group.max_size = desired, 16
        _, named, _ = (group.launch(weight=weight) for weight in (4, 8, 8))
        start()
        harness.delete("g", [named.provider_id])
        settled(harness, aws, 2)
        assert (sizes_written(aws), len(aws.launched)) == ([12], 3)

    def test_a_group_that_stays_past_its_maximum_keeps_its_capacity(self, harness, aws, start, group):
        group.desired, group.max_size, group.overshot = 12, 16, True
        named, _, _ = (group.launch(weight=weight) for weight in (4, 4, 16))
        start()
        harness.delete("g", [named.provider_id])
        harness.advance(60)
        assert (aws.victims, sizes_written(aws)) == (set(), [])

    def test_a_stale_listing_is_not_believed_later(self, harness, aws, start, group):
        group.desired, group.weight, group.boot_time = 8, 4, 40
        group.launch(), group.launch()
        start()
        harness.advance(20)
        harness.increase("g", 3)
        backend = harness.fleet.clouds[0].context.client.backend

        def stale_once():
            del backend.list_groups
            aws.stale_reads = 1
            return backend.list_groups()

        backend.list_groups = stale_once
        for _ in range(90):
            harness.advance(1)
            assert harness.status("g").target == 5

    def test_a_raise_in_doubt_is_not_sent_again(self, harness, aws, start, group):
        group.desired = 4
        named = group.launch(weight=8)
        start()
        aws.fail(SET_DESIRED, HANG_UP)
        with pytest.raises(Rejected, match="no instance was ended"):
            harness.delete("g", [named.provider_id])
        assert len(aws.writes) == 1

    def test_a_stale_read_is_not_taken_for_a_lost_increase_to_the_same_capacity(
        self, harness, rig, aws, group
    ):
        group.desired = 12
        first, second, _ = (group.launch() for _ in range(3))
        harness.start(rig.connect(), {"overrides": [{"match": {"name": "g"}, "minSize": 2}]})
        harness.delete("g", [first.provider_id])
        harness.advance(group.termination_time + 1)
        aws.fail(SET_DESIRED, HANG_UP)
        harness.increase("g", 1)
        aws.stale_reads = 100
        with pytest.raises(Rejected, match="does not show our latest write"):
            harness.delete("g", [second.provider_id])
        assert len(aws.machines("g")) == 2

    def test_a_stale_read_does_not_buy_back_a_heavy_machine(self, harness, aws, start, group):
        group.desired = 12
        named, _ = (group.launch(weight=weight) for weight in (8, 4))
        start()
        harness.delete("g", [named.provider_id])
        aws.stale_reads = 1
        harness.increase("g", 1)
        settled(harness, aws, 2)

    def test_slots_that_one_heavy_machine_filled_are_not_bought_again(self, harness, aws, start, group):
        group.weight = 8
        start()
        harness.increase("g", 2)
        harness.advance(5)
        assert harness.status("g").target == 1
        harness.increase("g", 1)
        assert sizes_written(aws) == [8, 12]

    def test_a_stale_read_does_not_have_a_named_machine_replaced(self, harness, aws, start, group):
        group.desired = 8
        named, _ = (group.launch(weight=weight) for weight in (4, 8))
        start()
        harness.increase("g", 1)
        aws.stale_reads = 1
        harness.delete("g", [named.provider_id])
        settled(harness, aws, 2)

    @pytest.mark.parametrize("write", ["increase", "delete"])
    def test_a_heavy_launch_between_our_read_and_our_write_costs_no_machine(
        self, harness, aws, start, group, write
    ):
        group.desired, group.max_size, group.reaction_time = 8, 40, 3
        _, named = group.launch(), group.launch()
        start()
        harness.increase("g", 1)
        once_before(aws, aws.is_write, lambda: group.launch(weight=16))
        harness.increase("g", 1) if write == "increase" else harness.delete("g", [named.provider_id])
        settled(harness, aws, 3 if write == "increase" else 2)

    @pytest.mark.parametrize("max_size", [21, 40])
    def test_a_heavy_launch_after_a_slot_was_given_up_costs_no_machine(
        self, harness, aws, start, group, max_size
    ):
        group.desired, group.max_size, group.failure = 4, max_size, STOCK_OUT
        group.launch()
        start()
        harness.delete("g", fail_increase(harness, "g", 2)[:1])
        group.failure, group.weight = None, 24
        group.wake()
        settled(harness, aws, 2)

    def test_failed_slots_are_given_up_in_units(self, harness, aws, start, group):
        group.failure = STOCK_OUT
        start()
        harness.delete("g", fail_increase(harness, "g", 3)[:2])
        assert sizes_written(aws) == [12, 4]

    @pytest.mark.parametrize(("unit", "each"), [("vcpu", 4), ("memory-mib", 16384)])
    def test_a_group_that_counts_vcpus_or_memory(self, harness, aws, start, unit, each):
        overrides = [requirements(3, 0, AllowedInstanceTypes=["m5.*"])]
        group = aws.add_group("g", max_size=10 * each, overrides=overrides, DesiredCapacityType=unit)
        group.desired = 2 * each
        group.launch(instance_type="m5.2xlarge")
        start()
        assert (harness.status("g").target, harness.status("g").bounds) == (1, Bounds(0, 9))
        harness.increase("g", 2)
        assert sizes_written(aws) == [4 * each]
