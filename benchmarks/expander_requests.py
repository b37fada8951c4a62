"""The time and memory that the expander takes for large requests, in which every option holds every pod.

No two options have the pods in the same order, which is the most work for the server.
"""

import time

from benchmarks.common import peak_mib, running
from tests.support.expander import ExpanderClient, field, pod
from tests.support.server import EXPANDER, sim

SIZES = ((1000, 40), (2500, 60), (5000, 100))
"""Pending pods, and options."""
POD_BYTES = 600


def main() -> None:
    for pods, options in SIZES:
        groups = [{"name": f"group-{number}", "hourlyPrice": 1 + number} for number in range(options)]
        placed = [
            field(5, pod(f"pod-{number}", {"cpu": "1"}, secret="x" * POD_BYTES)) for number in range(pods)
        ]
        request = b"".join(
            field(1, field(1, group["name"]), field(2, 10), *placed[first:], *placed[:first])
            for first, group in enumerate(groups)
        )
        with running(sim(*groups), *EXPANDER) as server:
            client = ExpanderClient(server.expander_address, server.expander_cert.read_bytes())
            began = time.monotonic()
            assert b"group-0" in client.send(request)
            print(
                f"{pods} pods in {options} options: {len(request) / 2**20:.0f} MiB, "
                f"answered in {time.monotonic() - began:.1f} s; the server's peak {peak_mib(server):.0f} MiB"
            )


if __name__ == "__main__":
    main()
