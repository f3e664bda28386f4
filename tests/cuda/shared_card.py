"""A rank that NCCL takes for a machine of its own, so that several can share a card."""

import os

from minitransformer.cli import main
from minitransformer.runs import run


def train(arguments, group):
    os.environ.update(NCCL_HOSTID=f"rank-{group.rank}", NCCL_SOCKET_IFNAME="lo")
    run.find_group = lambda: group
    assert main(arguments) == 0
