"""A server that is already running. It is sent requests and read, and is never started, reset or stopped."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from attnsweep.base.errors import UserError
from attnsweep.client.target import CallError, Target, bearer
from attnsweep.engines.base import Command, Engine, Say, fetch_metrics
from attnsweep.engines.parts import EvidenceReader, Needs, Probing
from attnsweep.engines.verify import whose
from attnsweep.models.shapes import model_location
from attnsweep.models.tokenizer import Tokenizer
from attnsweep.schema.evidence import Effective, Evidence
from attnsweep.schema.notes import Note
from attnsweep.schema.suite import Setup

KEY = "ENDPOINT_API_KEY"  # among a setup's variables, where it is redacted as any secret is

# By route and setting. The last two routes are vLLM's and llama.cpp's.
_FACTS: dict[str, dict[str, Callable[[Any], object]]] = {
    "/v1/models": {"served_models": lambda page: ", ".join(each["id"] for each in page["data"][:8])},
    "/version": {"engine_version": lambda page: page["version"]},
    "/props": {
        "engine_version": lambda page: page["build_info"],
        "slots": lambda page: page["total_slots"],
    },
}


def _read_server(known: Sequence[Engine], target: Target) -> Effective:
    metrics = fetch_metrics(target) or ""
    found = {name: each for engine in known for name, each in engine.evidence.read_metrics(metrics).items()}
    for route, readers in _FACTS.items():
        try:
            page = target.call_json(route)
            for setting, read in readers.items():
                found[setting] = Evidence(str(read(page)), f"{route}: {read(page)}")
        except (CallError, LookupError, TypeError):
            continue  # the route is another engine's
    return found


def _caveats(known: Sequence[Engine], ran: Mapping[str, str], versions: Mapping[str, str]) -> list[Note]:
    """Any server may answer /version, and only a known one's /metrics gives settings.

    `versions` are of the client's own machine.
    """
    is_known = bool(ran.keys() - {setting for readers in _FACTS.values() for setting in readers})
    readers = whose([engine.evidence for engine in known], ran) if is_known else []
    return [each for reader in readers for each in reader.caveats(ran, {})]


class Endpoint(Engine):
    name = "endpoint"
    other_axes = "Name each server in one axis, as `deployment: {prod: {url: ...}, canary: {url: ...}}`."
    # Scoring a prompt takes memory that serving doesn't, and could end a server that has users.
    probing = Probing(scores_prompts=False)

    def __init__(self, known: Sequence[Engine]) -> None:
        """`known` are those that may be behind it."""
        self.evidence = EvidenceReader(
            read_server=functools.partial(_read_server, known), caveats=functools.partial(_caveats, known)
        )

    def resolve(self, setup: Setup) -> Setup:
        if setup.command or setup.executable or setup.args or setup.env.keys() - {KEY}:
            raise UserError(
                "an endpoint is running already, so it takes no command, executable, args or env. "
                "Its key is `api_key` or `api_key_env`, beside its `url`."
            )
        if not setup.url:
            raise UserError("engine 'endpoint' needs a `url` for each server.")
        try:
            url = urlsplit(setup.url)
            sound = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            sound = False
        if not sound or "@" in url.netloc or url.query or url.fragment or len(setup.url.split()) > 1:
            raise UserError("its `url` must be like http://host:8000, with no login or query in it.")
        if not (setup.url + setup.env.get(KEY, "")).isascii() or not setup.env.get(KEY, "").isprintable():
            raise UserError("its `url` or key has a character that HTTP can't carry.")
        keys = {name: key for name, key in setup.env.items() if key}
        return replace(setup, url=setup.url.rstrip("/").removesuffix("/v1"), env=keys)

    def install(self, setup: Setup, say: Say) -> Setup:
        # A request with no prompt generates nothing, and unlike /v1/models it always needs the key.
        try:
            self._target(setup).call("/v1/completions", {"max_tokens": 1}, timeout_s=30)
        except CallError as error:
            if error.status in (401, 403):
                raise UserError(
                    f"{setup.url} answered HTTP {error.status}. Its `url` needs the right `api_key_env`."
                ) from error
            if error.status in (None, 502, 503, 504):
                why = f"HTTP {error.status}" if error.status else error  # its answer might repeat the key
                raise UserError(f"{setup.url} is not serving: {why}.") from error
        return setup

    def command(self, setup: Setup, needs: Needs, port: int) -> Command:
        return Command([setup.url or ""], {})

    def served_name(self, setup: Setup) -> str:
        return setup.model

    def api_key(self, setup: Setup) -> str | None:
        """Never one from the environment, which would go to every server alike."""
        return setup.env.get(KEY)

    def tokenizer(self, setup: Setup) -> Tokenizer:
        """vLLM says which model a served name stands for."""
        try:
            listed = self._target(setup).call_json("/v1/models")["data"]
            source = {each["id"]: each.get("root") for each in listed}[setup.model]
        except (CallError, LookupError, TypeError):
            source = None
        return Tokenizer(model_location(str(source or setup.model)))

    def running(self, setup: Setup) -> Effective:
        return self.evidence.read_server(self._target(setup))

    def _target(self, setup: Setup) -> Target:
        return Target(base_url=setup.url or "", headers=bearer(self.api_key(setup)))
