"""Runs `ray start` with the same options, but without Ray's requests to external DNS and metadata services."""

import os
import sys

import ray
from ray._private import services
from ray._private.accelerators import tpu
from ray.scripts.scripts import start

RAY_VERSION = "2.61.0"


def main(options: list[str]) -> None:
    if ray.__version__ != RAY_VERSION:
        sys.exit(
            f"Ray {ray.__version__} is installed, but {RAY_VERSION} is required, "
            "since another version may make other external requests."
        )
    address = start.make_context("start", list(options)).params["node_ip_address"]
    if not address:
        sys.exit("--node-ip-address is required. Set it to the address at which the other nodes reach this node.")
    # Even with usage statistics disabled, the dashboard process queries cloud metadata services and posts a report.
    services.start_api_server = lambda *_, **__: (None, None)
    # Ray treats any device under /dev/vfio as a TPU, and queries Google's metadata service for it.
    tpu._get_tpu_metadata = lambda key: None
    # Ray finds its own address by connecting to a public DNS server, in this process and in its subprocesses.
    services.node_ip_address_from_perspective = lambda _=None: address
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
    start(options)


if __name__ == "__main__":
    main(sys.argv[1:])
