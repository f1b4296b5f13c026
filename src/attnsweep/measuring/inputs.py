"""Everything that is made before the first server starts: prompts, and the size of the context."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec

from attnsweep.base.errors import UserError
from attnsweep.client.forcing import own_completion
from attnsweep.config.runner import Runner
from attnsweep.engines.base import Say
from attnsweep.engines.known import engine_of
from attnsweep.engines.parts import Needs
from attnsweep.models.shapes import model_location
from attnsweep.models.tokenizer import Tokenizer
from attnsweep.schema.notes import Note, note
from attnsweep.schema.suite import Cell, Point, Suite
from attnsweep.schema.workload import SYNTHETIC, Load
from attnsweep.workloads.conversations.source import Conversations
from attnsweep.workloads.requests import Conversation, Request, Sample
from attnsweep.workloads.sample import sample_requests, warm_up_requests

PAST_THE_CHUNK = 64  # how far the long probe reaches into a second chunk of prefill
PROBE_PROMPT_LEN = 128
_CHAT_TEMPLATE_LEN = 128
_TASK_LEN = 4096  # for a question with its worked examples, and the answer
_CONTEXT_STEP = 256
_WARM_UP_OUTPUT_LEN = 32  # enough steps to fill the batch; further ones only repeat them
_POOL_REQUESTS, _POOL_TOKENS = 4096, 8_000_000
_POOL_CONVERSATIONS = 256
_ENOUGH_TO_TELL, _NOTABLE_SHARE = 256, 0.02
# A template can add much to tools, and a server's own reply can be read back as more tokens than it had.
_CONVERSATION_ROOM, _CONVERSATION_TEMPLATE_LEN = 1.25, 512
_NAME_A_TOKENIZER = " If the model has no tokenizer of its own, give `tokenizer`."


@dataclass(frozen=True, eq=False)
class Prompts:
    """The requests of every point, in one tokenizer's tokens."""

    suite: Suite
    tokenizer: Tokenizer
    as_text: bool
    samples: dict[str, Sample]

    def timed(self, point: Point, fresh: bool = False) -> list[Request]:
        return self.sample(point, fresh).requests

    def sample(self, point: Point, fresh: bool = False) -> Sample:
        """`fresh` gives other prompts of the same lengths, where prompts are made up."""
        redraw = fresh and point.workload.dataset in SYNTHETIC
        return self.draw(point, attempt=1) if redraw else self.samples[point.name]

    def warm_up(self, point: Point) -> list[Request]:
        as_text = self.as_text or point.workload.endpoint == "chat"
        seed = self.suite.seed + self.suite.points.index(point)
        drawn = warm_up_requests(self.timed(point), point.warmups, self.tokenizer, as_text=as_text, seed=seed)
        if point.limits_ms:  # a search takes its first rate from the warm-up
            return drawn
        return [replace(each, output_len=min(each.output_len, _WARM_UP_OUTPUT_LEN)) for each in drawn]

    def draw(self, point: Point, attempt: int = 0) -> Sample:
        salt, load = 2 * self.suite.points.index(point) + attempt, point.load
        if point.limits_ms and point.workload.conversational:
            return self._conversation_pool(point, salt)
        if point.limits_ms:  # a pool for the trials to take from
            longest = point.workload.input_len[1] if point.workload.input_len else 1
            load = Load(requests=max(1, min(_POOL_REQUESTS, _POOL_TOKENS // longest)))
        return sample_requests(
            point.workload,
            load,
            self.tokenizer,
            as_text=self.as_text,
            seed=self.suite.seed,
            salt=salt,
            typical=any(cell.setup.is_forced for cell in self.suite.cells),
        )

    def _conversation_pool(self, point: Point, salt: int) -> Sample:
        source = Conversations(point.workload, self.tokenizer, self.suite.seed, salt)
        pool = source.sample(Load(requests=_POOL_CONVERSATIONS))
        return replace(pool, notes=source.file_notes)


@dataclass(frozen=True)
class SweepInputs:
    prompts: dict[str, Prompts]  # by cell; those of one engine and model are the same object
    needs: dict[str, Needs]  # by cell
    notes: list[Note]


def prepare(runner: Runner, cells: Sequence[Cell], lenient: Say | None = None) -> SweepInputs:
    """With `lenient`, a model that can't be fetched is only remarked on, and its prompts are left out."""
    suite = runner.suite
    drawn: dict[tuple[str | None, str], Prompts] = {}  # by engine and model
    limits: dict[str, int | None] = {}
    unreachable: set[str] = set()
    for cell in cells:
        engine, model = engine_of(cell.setup), cell.setup.model
        if model in unreachable:
            continue
        try:
            limits[cell.name] = engine.sizing.context_limit(cell.setup)
            if (key := (cell.setup.engine, model)) in drawn:
                continue
            own = suite.tokenizer
            tokenizer = Tokenizer(model_location(own)) if own else engine.tokenizer(cell.setup)
        except UserError as error:
            if lenient is None:
                hint = "" if engine.takes_token_ids else _NAME_A_TOKENIZER
                raise UserError(f"{runner.path}: {error}{hint}") from error
            lenient(f"Prompts and context were not checked: {error}")
            unreachable.add(model)
            continue
        drawn[key] = _drawn(suite, tokenizer, not engine.takes_token_ids)
    prompts = {c.name: found for c in cells if (found := drawn.get((c.setup.engine, c.setup.model)))}
    needs = {cell.name: _needs(runner, cell, prompts.get(cell.name), limits.get(cell.name)) for cell in cells}
    notes = [
        note("about", name, each)
        for made in drawn.values()
        for name, sample in made.samples.items()
        for each in sample.notes
    ]
    forced = {prompts.get(c.name) for c in cells if c.setup.is_forced}
    notes += [each for made in forced if made for each in _text_lacking(made)]
    return SweepInputs(prompts, needs, list(dict.fromkeys(notes)))


def _text_lacking(prompts: Prompts) -> Iterator[Note]:
    """For each workload, by its first load."""
    firsts = {point.workload_name: point for point in reversed(prompts.suite.points)}
    for name, point in sorted(firsts.items()):
        requests = prompts.timed(point)[:_ENOUGH_TO_TELL]
        own = sum(len(own_completion(each, prompts.tokenizer)) for each in requests)
        if (share := 1 - own / sum(each.output_len for each in requests)) >= _NOTABLE_SHARE:
            yield note("about", name, note("no_text_to_force", share=share))


def _drawn(suite: Suite, tokenizer: Tokenizer, as_text: bool) -> Prompts:
    prompts = Prompts(suite, tokenizer, as_text, {})
    prompts.samples.update({point.name: prompts.draw(point) for point in suite.points})
    return prompts


def _needs(runner: Runner, cell: Cell, prompts: Prompts | None, limit: int | None) -> Needs:
    suite = runner.suite
    if suite.context and limit and suite.context > limit:
        raise UserError(
            f"{runner.path}: context: {suite.context:,} is more than the {limit:,} tokens of "
            f"{cell.setup.model}."
        )
    limit = suite.context or limit
    longest = 0
    for point in suite.points:
        length, which = longest_request(point, prompts)
        if limit and length > limit:
            raise UserError(
                f"{runner.path}: workloads.{point.workload_name}: {which} "
                f"{length:,} tokens, and the context holds {limit:,}. Shorten them, or give the server a "
                "longer context."
            )
        if point.workload.conversational:
            length = round(length * _CONVERSATION_ROOM) + _CONVERSATION_TEMPLATE_LEN
        longest = max(longest, length + (_CHAT_TEMPLATE_LEN if point.workload.endpoint == "chat" else 0))
    if suite.checks.enabled:
        # The same for every cell, so that an axis changes nothing but itself.
        chunk = max(engine_of(other.setup).sizing.prefill_chunk(other.setup) for other in suite.cells)
        probed = max(chunk + PAST_THE_CHUNK, longest) + suite.checks.output_len
        longest = max(
            probed, PROBE_PROMPT_LEN + suite.checks.sampled_len, _TASK_LEN * bool(suite.checks.tasks)
        )
    roomy = (longest // _CONTEXT_STEP + 1) * _CONTEXT_STEP
    return Needs(
        context=suite.context or min(roomy, limit or roomy),
        streams=max(point.load.concurrency or 8 for point in suite.points),
        prefix_cache=any(point.workload.shares_prefixes for point in suite.points),
        bf16=any("bf16" in other.setup.options.values() for other in suite.cells),
    )


def longest_request(point: Point, prompts: Prompts | None) -> tuple[int, str]:
    """Its length, and words that name it."""
    workload, which = point.workload, "its longest prompt and reply take"
    if workload.input_len and workload.output_len and not workload.conversational:
        return workload.prefix_len + workload.input_len[1] + workload.output_len[1], which
    sample = prompts.sample(point) if prompts else Sample([])
    every = (*sample.requests, *sample.background)
    longest = max(every, key=lambda each: each.input_len + each.output_len, default=Request("", 0, 0))
    if isinstance(longest, Conversation):
        which = f"its longest conversation ({longest.name}) grows to about"
    return longest.input_len + longest.output_len, which


def unseen(prompts: Prompts, sweep: bytes, block: int) -> Prompts:
    """Another draw from the same workloads, which the cells of one block share.

    `sweep` is random, since an earlier sweep may have sent its prompts to the same server.
    """
    suite = msgspec.structs.replace(prompts.suite, seed=zlib.crc32(sweep + str(block).encode()))
    return _drawn(suite, prompts.tokenizer, prompts.as_text)
