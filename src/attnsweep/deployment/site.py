"""What a deployment says of the machines that it runs on."""

import re
from dataclasses import dataclass

from attnsweep.engines.deploying import Card

# The compute capability, and the GiB of the smallest of that name. A name that holds another comes first.
_CARDS = {
    "RTX PRO 6000": ((12, 0), 96),
    "RTX 6000 Ada": ((8, 9), 48),
    "GB300": ((10, 3), 279),
    "GB200": ((10, 0), 186),
    "GB10": ((12, 1), 119),
    "B300": ((10, 3), 268),
    "B200": ((10, 0), 179),
    "GH200": ((9, 0), 95),
    "H200": ((9, 0), 140),
    "H100": ((9, 0), 79),
    "H800": ((9, 0), 79),
    "H20": ((9, 0), 95),
    "A100 80GB": ((8, 0), 79),
    "A100": ((8, 0), 39),
    "A800": ((8, 0), 39),
    "A30": ((8, 0), 24),
    "A40": ((8, 6), 45),
    "A10G": ((8, 6), 22),
    "A10": ((8, 6), 22),
    "A6000": ((8, 6), 47),
    "A5000": ((8, 6), 24),
    "L40S": ((8, 9), 45),
    "L40": ((8, 9), 45),
    "L20": ((8, 9), 45),
    "L4": ((8, 9), 22),
    "5090": ((12, 0), 31),
    "4090": ((8, 9), 24),
    "3090": ((8, 6), 24),
    "T4": ((7, 5), 15),
    "V100": ((7, 0), 16),
}
_AWS = {"p4de": "A100 80GB", "p4d": "A100", "p5en": "H200", "p5e": "H200", "p5": "H100", "g6e": "L40S"}
_AWS |= {"g6": "L4", "g5": "A10G", "g4dn": "T4", "g7e": "RTX PRO 6000"}
_SLURM = re.compile(r"(?m)^#SBATCH[ \t]+([^#\n]*)")


@dataclass(frozen=True)
class Site:
    wanted: tuple[str, ...] = ()  # what it asks of a machine, such as a node's labels
    gpus: int | None = None  # on one machine
    machines: int = 1
    spans: str = ""  # why one server takes several machines

    def card(self) -> Card | None:
        """The GPU that it asks for, if that is one kind."""
        names = {name for text in self.wanted for part in re.split(r"[|,]", text) if (name := _card_in(part))}
        names -= {"A100"} if "A100 80GB" in names else set()
        if len(names) != 1:
            return None
        capability, gib = _CARDS[name := names.pop()]
        return Card(name, capability, gib << 30)


def slurm_job(script: str) -> Site | None:
    if not (options := " ".join(_SLURM.findall(script))):
        return None
    wanted = re.findall(r"(?:^|\s)(?:--(?:gres|gpus[\w-]*|constraint|partition)[= ]|-[GCp] ?)(\S+)", options)
    nodes = re.findall(r"(?:^|\s)(?:--nodes[= ]|-N ?)(\d{1,6})", options) or ["1"]
    gpus = re.findall(r"(?:--gres[= ]gpu:|--gpus-per-node[= ])(?:[\w-]+:)?(\d{1,3})\b", options)
    return Site(tuple(wanted), int(gpus[-1]) if gpus else None, int(nodes[-1]))


def _card_in(text: str) -> str | None:
    if instance := re.fullmatch(r"(?:ml\.)?(\w+)\.\d*xlarge", text):
        return _AWS.get(instance[1])
    patterns = {
        name: rf"(?i)(?<![a-z0-9])(?:rtx)?{name.replace(' ', '.{0,8}')}(?![a-z0-9])" for name in _CARDS
    }
    return next((name for name, pattern in patterns.items() if re.search(pattern, text)), None)
