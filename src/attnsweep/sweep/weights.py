"""The processes that each hold one copy of some weights, for all the servers that use it."""

import contextlib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from attnsweep.engines.base import Command
from attnsweep.engines.known import engine_of
from attnsweep.engines.parts import GpuShare
from attnsweep.logs.lines import Log
from attnsweep.schema.evidence import Failure
from attnsweep.servers.health import ServerError, failure_of
from attnsweep.servers.ports import reserved_port
from attnsweep.servers.server import Server
from attnsweep.sweep.grouping import HOLDER_BYTES
from attnsweep.sweep.site import Site


@dataclass(frozen=True)
class _Holder:
    stack: contextlib.ExitStack
    server: Server
    folder: Path
    size_bytes: int


class SharedWeights:
    """They outlive a group, since the next often needs the same. Each has a keeper, as a server has."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._holders: dict[str, _Holder] = {}

    @property
    def held(self) -> set[str]:
        return set(self._holders)

    @property
    def size_bytes(self) -> int:
        return sum(holder.size_bytes for holder in self._holders.values())

    def pids(self) -> set[int]:
        return {process.pid for holder in self._holders.values() for process in holder.server.processes()}

    def folder(self, cell: str, share: GpuShare) -> Path:
        """Where a server finds them. It may be started at once, and will wait."""
        assert share.weights
        if share.weights not in self._holders:
            self._holders[share.weights] = self._started(cell, share)
        return self._holders[share.weights].folder

    def _started(self, cell: str, share: GpuShare) -> _Holder:
        site, setup, needs = self._site, self._site.setups[cell], self._site.inputs.needs[cell]
        engine = engine_of(setup)
        assert engine.starting.lending
        with contextlib.ExitStack() as stack:
            folder, port = (
                Path(stack.enter_context(site.servers.folder())),
                stack.enter_context(reserved_port()),
            )
            argv = engine.starting.lending.weights_command(setup, needs, folder, port)
            command = Command(argv, engine.command(setup, needs, port).env)
            own_env = engine.starting.lending.weights_env(setup)
            server = stack.enter_context(site.servers.start(command, engine.starting, own_env))
            return _Holder(stack.pop_all(), server, folder, share.weight_bytes + HOLDER_BYTES)

    def failures(self) -> dict[str, Failure]:
        """Of the processes that have ended, by their weights."""
        error = ServerError("crashed", "The process that was to hold them ended")
        return {
            weights: failure_of(error, Log.parse(holder.server.log()), code, was_ready=False)
            for weights, holder in self._holders.items()
            if (code := holder.server.exit_code()) is not None
        }

    def keep_only(self, wanted: Collection[str]) -> None:
        unwanted = [self._holders.pop(weights) for weights in self.held.difference(wanted)]
        for holder in unwanted:
            holder.server.ask_to_stop()
        for holder in unwanted:
            holder.stack.close()
