"""Which options the expander chooses."""

from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloudprovider.backends.sim import PLUGIN
from cloudprovider.model.accelerators import is_accelerator
from cloudprovider.model.errors import Rejected
from cloudprovider.rpc.expander.ranking import Option, Pod, rank
from cloudprovider.rpc.expander.servicer import ExpanderServicer
from cloudprovider.rpc.snapshot_store import SnapshotStore
from tests.support.expander import GENERATIONS, chosen, pod, pods, request
from tests.support.wired import Wired

GPU = {"nvidia.com/gpu": "1"}
WAITING = SimpleNamespace(is_active=lambda: True)


def spot(price, **more):
    return {"capacityType": "spot", "hourlyPrice": price, **more}


def regular(price, **more):
    return {"hourlyPrice": price, **more}


class Expander(ExpanderServicer):
    def best(self, options, release="1.36", context=WAITING):
        return chosen(self.BestOptions(request(options, release), context))

    def verdicts(self):
        return [(one.group, one.verdict) for one in self.latest.options]


@pytest.fixture
def expander(harness):
    def start(overrides=(), **groups):
        cloud = {"type": "sim", "groups": [{"name": name, **group} for name, group in groups.items()]}
        backend = PLUGIN.create(PLUGIN.settings.model_validate(cloud), harness.environment)
        wired = Wired(harness, {"sim": backend}, {"overrides": list(overrides)}, gpu_label="my/gpu")
        one = Expander(wired.store, wired.servicer.gpu_label_in_force)
        one.wired, one.backend = wired, backend
        return one

    return start


@pytest.mark.parametrize("release", GENERATIONS)
def test_the_lowest_bill_for_the_same_pods_wins_in_every_generation(expander, release):
    one = expander(small=regular(0.1), big=spot(0.5), huge=spot(3))
    options = {"small": (40, pods(60)), "big": (2, pods(60)), "huge": (1, pods(60))}
    assert one.best(options, release) == ["big"]
    assert [(row.group, row.pods, row.hourly_cost, row.relative_cost) for row in one.latest.options] == [
        ("big", 60, 1, 1),
        ("huge", 60, 3, pytest.approx(3)),
        ("small", 60, 4, pytest.approx(4)),
    ]


def test_an_option_is_not_cheap_for_placing_less(expander):
    one = expander(few=regular(0.1), most=regular(0.2))
    little, large = pods(8, "little", cpu="100m"), pods(2, "large", cpu="3")
    assert one.best({"few": (1, little[:2]), "most": (2, little + large)}) == ["most"]
    assert one.best({"few": (1, little), "most": (1, large)}) == ["most"]


def test_small_pods_share_the_node_that_a_large_one_needs_anyway(expander):
    one = expander(small=regular(0.17), large=spot(0.6))
    small, large = pods(2, cpu="2"), pods(1, "large", cpu="9")
    assert one.best({"small": (1, small), "large": (1, small + large)}) == ["large"]
    assert one.verdicts() == [("large", "chosen"), ("small", "partial")]


def test_a_spot_group_at_its_limit_still_goes_first_if_the_rest_is_cheap_to_place(expander):
    one = expander(spot=spot(0.06), large=regular(1.5), small=regular(0.2))
    assert one.best({"spot": (9, pods(9)), "large": (1, pods(10)), "small": (10, pods(10))}) == ["spot"]


@pytest.mark.parametrize("shape", [{}, {"resources": GPU}], ids=["regular", "gpu"])
def test_a_stream_of_cheaper_pods_starves_no_pod(expander, shape):
    one, waiting = (
        expander(cheap=spot(0.1), dear=regular(3, **shape)),
        pods(1, "waiting", cpu="1", **shape.get("resources", {})),
    )
    stream = (pods(1, f"loop-{number}") for number in range(5))
    choices = [one.best({"cheap": (1, new), "dear": (2, new + waiting)}) for new in stream]
    assert choices == 4 * [["cheap"]] + [["dear"]]
    assert one.verdicts() == [("dear", "chosen"), ("cheap", "later")]


def test_one_burst_fills_every_cheaper_group_however_many_loops_that_takes(expander):
    one, burst = expander(spot=spot(0.1), regular=regular(0.3)), pods(10)
    for placed in range(9):
        assert one.best(
            {"spot": (1, burst[placed : placed + 1]), "regular": (10 - placed, burst[placed:])}
        ) == ["spot"]


def test_pods_without_requests_count_by_their_number(expander):
    one = expander(a=regular(0.1), b=regular(0.2))
    idle = [pod(f"pod-{number}") for number in range(9)]
    assert one.best({"a": (1, idle[:3]), "b": (1, idle)}) == ["b"]


def test_true_ties_are_all_returned(expander):
    one = expander(a=spot(0.1), b=spot(0.1), c=spot(0.1), dear=regular(0.3))
    assert one.best({name: (3, pods(3)) for name in ("dear", "a", "b", "c")}) == ["a", "b", "c"]


@pytest.mark.parametrize(("price", "winner"), [(0.3, "large"), (0.302, "large"), (0.304, "small")])
def test_a_near_tie_goes_to_fewer_nodes(expander, price, winner):
    one = expander(small=spot(0.1), large=spot(price))
    assert one.best({"small": (3, pods(6)), "large": (1, pods(6))}) == [winner]


def test_a_near_tie_goes_to_the_group_with_fewer_interruptions(expander, harness):
    one = expander(shaky=spot(0.1, size=2), steady=spot(0.1005))
    options = {"shaky": (1, pods(1)), "steady": (1, pods(1))}
    one.wired.refresh()
    assert one.best(options) == ["shaky"]
    one.backend.preempt("shaky", 1)
    harness.until(lambda: harness.status("shaky").interruptions, within=60)
    one.wired.refresh()
    assert one.best(options) == ["steady"]


def test_spot_wins_by_however_little(expander):
    one = expander(spot=spot(0.1), regular=regular(0.3001))
    assert one.best({"spot": (3, pods(6)), "regular": (1, pods(6))}) == ["spot"]


def test_overrides_steer_and_only_the_hourly_price_is_reported(expander, harness):
    overrides = [{"match": {"name": "a"}, "priceFactor": 10}, {"match": {"name": "b"}, "hourlyPrice": 0.5}]
    one = expander(overrides, a=spot(0.1), b=regular(7))
    assert one.best({"a": (2, pods(2)), "b": (2, pods(2))}) == ["b"]
    assert [(row.hourly_cost, row.relative_cost) for row in one.latest.options] == [(1, 1), (0.2, 2)]
    assert (harness.status("a").hourly_price, harness.status("a").steering_price) == (0.1, 1)


ACCELERATED = [
    {"resources": GPU},
    {"resources": {"nvidia.com/mig-1g.5gb": "7"}},
    {"resources": {"google.com/tpu": "4"}},
    {"labels": {"ca-cloudprovider/gpu": "t4"}},
    {"labels": {"my/gpu": "t4"}},
    {"resources": {"microsoft.com/directx": "1"}},
]


@pytest.mark.parametrize("shape", ACCELERATED)
def test_cpu_only_pods_stay_off_cheaper_accelerators_while_another_option_fits_them(expander, shape):
    one = expander(gpu=spot(0.01, **shape), cpu=regular(0.2))
    web, trainer = pods(4), [pod("trainer", GPU)]
    assert one.best({"gpu": (1, web), "cpu": (1, web)}) == ["cpu"]
    assert one.verdicts() == [("cpu", "chosen"), ("gpu", "accelerators")]
    assert one.best({"gpu": (2, web + trainer), "cpu": (1, web[:1])}) == ["cpu"]
    assert one.best({"gpu": (1, web), "unpriced": (1, web)}) == ["unpriced"]
    assert one.best({"gpu": (1, web)}) == ["gpu"]
    assert one.best({"gpu": (1, trainer), "cpu": (1, web)}) == ["gpu"]


def test_declared_gpu_devices_make_an_accelerator_group(expander):
    devices = {"match": {"name": "gpu"}, "template": {"devices": [{"driver": "gpu.nvidia.com", "count": 1}]}}
    one = expander([devices], gpu=spot(0.01), cpu=regular(0.2))
    assert one.best({"gpu": (1, pods(1)), "cpu": (1, pods(1))}) == ["cpu"]


def test_a_pod_that_asks_for_no_gpus_is_cpu_only_and_one_with_a_claim_is_not(expander):
    one = expander(gpu=spot(0.01, resources=GPU), cpu=regular(0.2))
    for placed, winner in ((pod("a", {"nvidia.com/gpu": "0"}), "cpu"), (pod("b", claim=True), "gpu")):
        assert one.best({"gpu": (1, [placed]), "cpu": (1, [placed])}) == [winner]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *(
            (name, True)
            for name in (
                "gpu.nvidia.com",
                "nvidia.com/gpu_shared",
                "nvidia.com/A100",
                "xilinx.com/fpga-u250",
                "aws.amazon.com/neuroncore",
            )
        ),
        *(
            (name, False)
            for name in (
                "example.com/throughput",
                "vpc.amazonaws.com/efa",
                "dra.net",
                "nvidia.com/rdma_a",
                "cpu",
            )
        ),
    ],
)
def test_accelerators_are_known_by_name(name, expected):
    assert is_accelerator(name) == expected


def test_a_dry_spot_group_loses(expander, harness):
    one = expander(spot=spot(0.1, stock=0), regular=regular(0.3))
    options = {"spot": (1, pods(1)), "regular": (1, pods(1))}
    assert one.best(options) == ["spot"]
    one.wired.refresh()
    one.wired.call("NodeGroupIncreaseSize", id="spot", delta=1)
    harness.until(lambda: harness.status("spot").holds, within=10)
    one.wired.refresh()
    assert one.best(options) == ["regular"]
    assert one.verdicts() == [("regular", "chosen"), ("spot", "held")]
    assert one.best({"spot": options["spot"]}) == ["spot"]


def test_what_cannot_be_priced_ranks_last_and_is_left_to_the_next_expander(expander):
    one = expander(a=regular(5000), b=regular(1))
    assert one.best({"unknown": (1, pods(1)), "a": (1, pods(1)), "b": (0, pods(1))}) == ["a"]
    assert one.best({"x": (1, pods(1)), "y": (9, pods(1))}) == ["x", "y"]
    assert one.best({"a": (1, []), "b": (-1, pods(1))}) == ["a", "b"]
    assert {(row.hourly_cost, row.relative_cost) for row in one.latest.options} == {(None, None)}


def test_a_server_that_is_not_ready_filters_nothing():
    assert Expander(SnapshotStore(), str).best({"a": (1, pods(1)), "b": (2, pods(1))}) == ["a", "b"]


def test_a_choice_that_the_autoscaler_did_not_wait_for_is_not_recorded(expander):
    one = expander(a=regular(1))
    with pytest.raises(Rejected, match="stopped waiting"):
        one.best({"a": (1, pods(1))}, context=SimpleNamespace(is_active=lambda: False))
    assert one.latest is None


PODS = [Pod("", worth, cpu_only) for worth in (0.0001, 0.05, 0.9) for cpu_only in (True, False)]
groups = st.builds(
    SimpleNamespace,
    steering_price=st.none() | st.sampled_from([0.1, 0.1001, 0.2, 3.0]),
    may_grow=st.booleans(),
    interruptions=st.integers(0, 1),
    capacity_type=st.sampled_from(["spot", "regular"]),
)
options = st.builds(
    Option,
    st.uuids().map(str),
    st.integers(-1, 4),
    st.frozensets(st.sampled_from(PODS)),
    st.none() | groups,
    st.booleans(),
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(options, min_size=1, max_size=6), st.frozensets(st.sampled_from(PODS), max_size=1))
def test_something_is_always_chosen_whatever_the_order(offered, overdue):
    def winners(options):
        ranked = rank(options, overdue)
        assert len(ranked) == len(options)
        return {one for one, verdict in ranked if verdict == "chosen"}

    assert winners(offered) == winners(offered[::-1]) != set()
