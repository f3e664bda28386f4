"""A rank that NCCL takes for a machine of its own, so that several can share a card."""

import os

from minitransformer.cli import main
from minitransformer.training import run


def train(arguments, team):
    os.environ.update(NCCL_HOSTID=f"rank-{team.rank}", NCCL_SOCKET_IFNAME="lo")
    run.find_group = lambda: team
    assert main(arguments) == 0
