"""Short sequences in which a size that the server expects is not the size that the cloud has."""

from contextlib import closing

import pytest

from tests.fakes.server import HANG_UP
from tests.soak.episodes import play
from tests.soak.ledger import Breach
from tests.soak.virtual import VirtualSoak

CLOUDS = ["aws", "azure-uniform", "gce-zonal"]
SEED = 0


@pytest.mark.parametrize("cloud", CLOUDS)
def test_a_machine_that_another_writer_removes_just_after_an_increase_is_not_bought_again(cloud):
    increase = ("write", 1, [("increase", 1)])
    play(
        cloud,
        SEED,
        [increase, ("meddle", 1, "remove", 0, False), ("wait", 8), increase, ("wait", 35), increase],
    )


@pytest.mark.parametrize("cloud", CLOUDS)
def test_an_increase_that_may_be_lost_makes_no_room_above_the_minimum(cloud):
    lost = [
        ("fail", 1, "hang-up", "writes", 3 if cloud == "gce-zonal" else 1),
        ("write", 1, [("increase", 2)]),
    ]
    soak = play(cloud, SEED, [*lost, ("write", 1, [("delete", (0, 1))])])
    assert soak.totals()["machines removed"] == 0


@pytest.mark.parametrize("cloud", ["aws", "aws-weighted"])
def test_a_stale_read_of_slots_that_we_gave_up_does_not_confirm_a_lost_increase(cloud):
    delete, increase = ("write", 1, [("delete", (0,))]), ("write", 1, [("increase", 1)])
    at_minimum = [("look",), delete, ("wait", 40)]
    given_up = [("stock", 1, False), increase, ("wait", 40), ("look",), ("write", 1, [("delete failed", 1)])]
    lost = [("wait", 2), ("look",), ("fail", 1, "hang-up", "writes", 1), increase]
    soak = play(cloud, SEED, [*at_minimum, *given_up, *lost, ("trail", 1, 20), delete])
    assert (soak.totals()["machines removed"], soak.totals()["requests refused"]) == (1, 1)


def test_a_newcomer_that_is_removed_before_we_see_it_is_not_bought_again():
    with closing(VirtualSoak("aws", SEED)) as soak:
        soak.write(1, [("increase", 3)])
        soak.fail(1, "5xx", "reads", 1000)
        soak.wait(2)
        soak.meddle(1, "remove", -1, False)
        soak.sites[0].heal()
        soak.run([("write", 1, [("increase", 1)])])
        assert soak.totals()["requests refused"] == 1


def test_a_newcomer_that_another_writer_removes_is_not_bought_again_once_it_is_unlisted():
    increase = ("write", 1, [("increase", 1)])
    removed = [("meddle", 1, "remove", -1, False), ("wait", 9)]
    soak = play("aws", SEED, [increase, ("wait", 2), *removed, increase, ("wait", 35), increase])
    assert (soak.totals()["requests refused"], soak.totals()["machines bought"]) == (1, 2)


@pytest.mark.parametrize("cloud", ["azure-uniform", "azure-flexible"])
def test_an_accepted_increase_that_has_failed_unnoticed_makes_no_room_above_the_minimum(cloud):
    with closing(VirtualSoak(cloud, SEED)) as soak:
        site, ledger = soak.groups[1]
        site.cloud.rig.batches[ledger.group].failure_leaves = "nothing"
        site.fake.fail(lambda request: "/operations/" in request.path, HANG_UP, times=1000)
        failed = [("stock", 1, False), ("write", 1, [("increase", 2)]), ("wait", 9)]
        soak.run([*failed, ("write", 1, [("delete", (0, 1))])])
        assert soak.totals()["machines removed"] == 0


def test_an_increase_waits_for_the_outcome_of_a_delete_whose_poll_is_throttled():
    failing = [("fail_later", 1), ("write", 1, [("delete", (0,))]), ("wait", 2)]
    unseen = 12  # A seed at which a VM does not show that it is being deleted.
    steps = [*failing, ("fail", 1, "throttle", "reads", 1, 90), ("write", 1, [("increase", 3)])]
    with closing(VirtualSoak("azure-uniform", unseen)) as soak:
        soak.run(steps)
        site, ledger = soak.groups[1]
        assert site.cloud.rig.batches[ledger.group].next_number == 3 + 3


def test_a_failed_increase_is_not_listed_as_coming_after_refused_deletes_have_named_it():
    failed = [("fail_later", 1), ("write", 1, [("increase", 1)]), ("wait", 9), ("look",)]
    below_the_minimum = ("write", 1, [("delete", (0, 1, 3))])
    assert play("gce-zonal", SEED, [*failed, *[below_the_minimum] * 4]).totals()["requests refused"] == 4


def test_a_stale_read_of_our_delete_does_not_hide_another_writers_removal():
    increase = ("write", 1, [("increase", 1)])
    undone = [increase, ("meddle", 1, "remove", 0, False), ("wait", 8), ("look",)]
    soak = play("aws", SEED, [*undone, ("write", 1, [("delete", (0,))]), ("trail", 1, 9), increase])
    assert soak.totals()["machines bought"] == 1


def test_a_stale_read_after_a_current_one_does_not_undo_an_increase():
    steps = [("write", 1, [("increase", 3)]), ("wait", 8), ("trail", 1, 1), ("write", 1, [("increase", 1)])]
    assert play("aws", SEED, [*steps, ("wait", 8)]).totals()["machines bought"] == 4


@pytest.mark.parametrize(
    ("cloud", "apart"), [("aws", {"apart: bought twice": 1}), ("azure-uniform", {}), ("gce-zonal", {})]
)
def test_only_aws_cannot_guard_an_increase_against_a_removal_after_its_read(cloud, apart):
    totals = play(cloud, SEED, [("meddle", 1, "remove", 0, True), ("write", 1, [("increase", 1)])]).totals()
    assert {name: count for name, count in totals.items() if name.startswith("apart")} == apart
    assert totals["blind writes"] >= 1


def test_a_preemption_just_before_a_weighted_increase_costs_the_same_as_one_just_after():
    def capacity(*steps):
        with closing(VirtualSoak("aws-weighted", SEED)) as soak:
            asg = soak.sites[0].fake.groups["second"]
            asg.weights = iter([6])
            soak.run([increase, ("wait", 35)])
            assert (asg.desired, asg.staying) == (8, 12)
            for name, *arguments in [*steps, ("wait", 35)]:
                getattr(soak, name)(*arguments)
            return asg.desired, asg.staying, [one.kind for one in soak.groups[1][1].breaches]

    increase = ("write", 1, [("increase", 1)])
    assert capacity(increase, ("meddle", 1, "preempt", -1, False)) == (14, 14, [])
    assert capacity(("meddle", 1, "preempt", -1, True), increase) == (14, 14, [Breach.TWICE])


def test_gce_may_launch_a_reserved_name_while_a_decrease_deletes_it():
    steps = [("write", 0, [("increase", 1)]), ("wait", 1.2), ("write", 0, [("decrease", 1)])]
    late = 138  # A seed at which writes take effect when their operations end.
    totals = play("gce-zonal", late, [*steps, ("wait", 0.7), ("wait", 0.7)]).totals()
    assert totals["apart: launched as a decrease gave it up"] == 1


def test_gce_may_launch_a_slice_while_its_placeholders_are_deleted():
    steps = [("write", 1, [("increase", 1)]), ("look",), ("wait", 0.85), ("trail", 1, 1)]
    totals = play("gce-slices", SEED, [*steps, ("write", 1, [("delete", (0, 1))])]).totals()
    assert totals["apart: launched as a decrease gave it up"] == 2


def test_gce_cannot_guard_a_migs_delete_against_a_vm_that_comes_after_the_last_look():
    used = [("wait", 35), ("write", 0, [("increase", 1)]), ("wait", 9), ("look",)]
    steps = [*used, ("write", 0, [("delete", (0,))]), ("meddle", 0, "grow", 0, True), ("wait", 20)]
    assert play("gce-provisioned", SEED, steps).totals()["apart: added as its MIG was deleted"] == 1
