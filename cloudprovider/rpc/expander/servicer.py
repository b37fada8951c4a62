"""Answers BestOptions from the snapshot, and remembers the latest choice for `explain`.

Pod specs hold secrets. Only each pod's UID and requests are read.
"""

import logging
import math
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache
from typing import ClassVar

import grpc

from cloudprovider.model import prices
from cloudprovider.model.accelerators import is_accelerator
from cloudprovider.model.errors import Reason, Rejected
from cloudprovider.model.reports import ChoiceReport, OptionVerdict, RankedOption
from cloudprovider.rpc.expander.fairness import WaitingPods
from cloudprovider.rpc.expander.ranking import Option, Pod, rank
from cloudprovider.rpc.expander.request import read_options
from cloudprovider.rpc.generated import expander_pb2 as wire
from cloudprovider.rpc.generated import kubernetes_pb2 as k8s
from cloudprovider.rpc.pricing import priced_requests
from cloudprovider.rpc.snapshot_store import SnapshotStore

log = logging.getLogger(__name__)


class ExpanderServicer:
    """Takes one call at a time."""

    parsers: ClassVar = {"BestOptions": bytes}
    """The request is decoded piece by piece, as it is read."""

    def __init__(self, store: SnapshotStore, gpu_label: Callable[[], str]) -> None:
        self.latest: ChoiceReport | None = None
        self._store = store
        self._gpu_label = gpu_label
        self._waiting = WaitingPods()

    def BestOptions(self, request: bytes, context: grpc.ServicerContext) -> bytes:
        """After an error the autoscaler gives all the options to its next expander."""
        options = self._options(request, context)
        pods = frozenset[Pod]().union(*(one.pods for one in options))
        ranked = rank(options, self._waiting.overdue(pods))
        chosen = [one for one, verdict in ranked if verdict is OptionVerdict.CHOSEN]
        if chosen:
            self._waiting.record(pods, chosen)
            self.latest = _report(ranked)
            fields = {"groups": [one.group_id for one in chosen], "nodes": chosen[0].nodes}
            log.info("expander chose", extra={**fields, "pods": len(chosen[0].pods), "options": len(ranked)})
        return wire.BestOptionsResponse(
            options=[wire.Option(nodeGroupId=one.group_id, nodeCount=one.nodes) for one in chosen]
        ).SerializeToString()

    def _options(self, request: bytes, context: grpc.ServicerContext) -> list[Option]:
        snapshot, options = self._store.snapshot, []
        gpu_labels = {self._gpu_label(), *(cloud.gpu_label for cloud in snapshot.clouds.values())}
        weigh = cache(_weigh)

        @cache
        def read_pod(data: bytes) -> Pod:
            pod = k8s.Pod.FromString(data)
            pod.DiscardUnknownFields()  # What is left of the spec is the same for all the pods of a workload.
            return Pod(pod.metadata.uid, *weigh(pod.spec.SerializeToString(deterministic=True)))

        for one, pods in read_options(request, read_pod):
            if not context.is_active():
                raise Rejected(Reason.UNAVAILABLE, "the autoscaler has stopped waiting for the expander")
            group = snapshot.groups.get(one.nodeGroupId)
            accelerators = group is not None and (
                group.accelerators or not gpu_labels.isdisjoint(group.labels)
            )
            options.append(Option(one.nodeGroupId, one.nodeCount, pods, group, accelerators))
        return options


def _weigh(data: bytes) -> tuple[float, bool]:
    """A pod's worth, and whether it is CPU-only. One with a ResourceClaim may want an accelerator through it."""
    spec = k8s.PodSpec.FromString(data)
    requests = priced_requests(spec)
    wants = any(amount.value and is_accelerator(name) for name, amount in requests.items())
    return prices.estimate(requests), not (wants or spec.resourceClaims)


def _report(ranked: list[tuple[Option, OptionVerdict]]) -> ChoiceReport:
    first = ranked[0][0].unit_cost
    options = []
    for one, verdict in ranked:
        priced = one.group if math.isfinite(one.unit_cost) else None
        options.append(
            RankedOption(
                group=one.group_id,
                nodes=one.nodes,
                pods=len(one.pods),
                hourly_cost=priced.hourly_price * one.nodes if priced else None,
                relative_cost=round(one.unit_cost / first, 6) if priced and 0 < first < math.inf else None,
                verdict=verdict,
            )
        )
    return ChoiceReport(time=datetime.now(UTC).isoformat(timespec="seconds"), options=options)
