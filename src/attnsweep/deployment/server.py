"""One start of a server, as a deployment has it."""

from dataclasses import dataclass, field

from attnsweep.deployment import gaps
from attnsweep.deployment.files import Files
from attnsweep.deployment.site import Site
from attnsweep.engines.deploying import Deploying
from attnsweep.engines.known import DEPLOYED
from attnsweep.engines.parts import Start


@dataclass(frozen=True, kw_only=True)
class DeployedServer:
    start: Start
    folder: str
    place: str
    files: Files
    env: dict[str, str] = field(default_factory=dict)
    name: str = ""  # of its container
    image: str = ""
    is_pullable: bool = False  # whether a runner can name that image
    release: str = ""
    fetched: dict[str, str] = field(default_factory=dict)  # its paths that are filled from a model hub
    site: Site = field(default_factory=Site)
    remarks: list[str] = field(default_factory=list)

    @property
    def deploying(self) -> Deploying:
        return DEPLOYED[self.start.engine]

    @property
    def is_unknown(self) -> bool:
        """Of a command that may be anything, and so may be the server."""
        return gaps.is_computed(self.start.program) and not any(gaps.literals(self.start.program))
