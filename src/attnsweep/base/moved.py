"""The import paths of release 0.1.0, which keep working. attnsweep itself uses none of them."""

from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# An old module, and the modules that now hold the names it has lost. The first to have a name gives it.
_MOVED = {
    "analysis.across": "analysis.between_runs",
    "analysis.gate": "released gate.judge",
    "analysis.health": "released",
    "analysis.likeness": "released",
    "analysis.metrics": "schema.metrics",
    "analysis.regression": "gate.regression",
    "analysis.sides": "gate.pairing",
    "analysis.verdict": "gate.verdict",
    "cache": "base.cache",
    "cli.commands": "cli.app cli.kernels cli.gate cli.explain",
    "cli.run": "cli.run_sweep",
    "client.records": "schema.requests client.pipes",
    "doctor": "machine.doctor",
    "engines.base": "engines.base",
    "engines.dimensions": "models.dimensions",
    "engines.evidence": "schema.evidence",
    "engines.shape_tokenizer": "models.shape_tokenizer",
    "engines.shapes": "models.shapes",
    "engines.verify": "schema.evidence",
    "engines.vllm.engine": "engines.vllm.install",
    "errors": "base.errors",
    "gating": "released gate.folders",
    "hub": "models.hub",
    "kernels.cases": "released",
    "redact": "base.redact",
    "report.sections.answer": "released",
    "report.sections.limits": "released",
    "report.verdict": "report.gate",
    "sources": "released analysis.sources",
    "store.files": "base.files",
    "store.records": "schema.launch",
    "suite.model": "schema.suite",
    "sweep.budget": "launch.budget",
    "sweep.confirm": "sweep.planners",
    "sweep.environment": "machine.environment",
    "sweep.fill": "launch.compile_ahead",
    "sweep.gpu": "machine.gpu",
    "sweep.health": "servers.health",
    "sweep.host": "machine.host",
    "sweep.keeper": "servers.keeper",
    "sweep.launch": "launch.launcher",
    "sweep.material": "launch.inputs",
    "sweep.probes": "launch.probes",
    "sweep.run": "sweep.dry_run",
    "sweep.search": "launch.capacity_search",
    "sweep.server": "servers.server servers.ports",
    "sweep.site": "launch.prepared_machine",
    "sweep.window": "launch.window",
    "textfile": "base.textfile",
    "workloads.spec": "schema.workload models.tokenizer workloads.requests",
    "workloads.tokenizer": "models.tokenizer",
}
_RENAMED = {
    "Across": "RunRatios",
    "across": "between_runs",
    "Bench": "ServerUnderTest",
    "Filler": "CompileOnlyStart",
    "fill_caches": "compile_ahead",
    "Material": "SweepInputs",
    "Site": "PreparedMachine",
}


class ReadsAsText:
    """For a note, which that release gave as its sentence."""

    __slots__ = ()

    def __str__(self) -> str:
        return str(import_module("attnsweep.report.notes").sentence(self))

    def __contains__(self, words: str) -> bool:
        return words in str(self)

    def __eq__(self, other: object) -> bool:
        return str(self) == other if isinstance(other, str) else super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        if self.path:  # it still exists, so the rest is looked up late, to make no circle of imports
            vars(module)["__getattr__"] = self._lost_name
            super().exec_module(module)
        else:
            vars(module).update(self._names())

    def _lost_name(self, name: str) -> Any:
        if name.startswith("_") or name not in self._names():
            raise AttributeError(f"module '{self.name}' has no attribute '{name}'")
        return self._names()[name]

    def _names(self) -> dict[str, Any]:
        homes = _MOVED[self.name.removeprefix("attnsweep.")].split()
        modules = [import_module(f"attnsweep.{home}") for home in reversed(homes)]
        names = {name: each for module in modules for name, each in vars(module).items() if name[0] != "_"}
        return names | {old: names[new] for old, new in _RENAMED.items() if new in names}


class OldPaths:
    """A finder for `sys.meta_path`."""

    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith("attnsweep.") or name.removeprefix("attnsweep.") not in _MOVED:
            return None
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        spec.loader = _Loader(name, spec.origin or "")
        return spec
