"""A Ray cluster of two nodes on loopback, which reports to nobody."""

import os

import pytest

os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@pytest.fixture(scope="module")
def cluster(private_cache):
    import ray
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 3, "object_store_memory": 400_000_000, "node_ip_address": "127.0.0.1"}
    nodes = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        nodes.add_node(**node)
        ray.init(address=nodes.address, _node_ip_address="127.0.0.1")
        nodes.wait_for_nodes()
        yield nodes
    finally:
        ray.shutdown()
        nodes.shutdown()
