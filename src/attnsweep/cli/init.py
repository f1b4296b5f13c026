"""`attnsweep init`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from attnsweep.base.errors import UserError


def init(
    source: Annotated[
        list[str],
        Argument(
            help="A server's log, a script and its arguments, a systemd unit, a Dockerfile, "
            "a Compose file, a Kubernetes manifest, a vLLM --config file, - for standard input, "
            "or after -- a command line."
        ),
    ],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The runner file to write. By default it is printed.")
    ] = None,
    server: Annotated[
        str | None,
        Option(metavar="NAME", help="The server to read, by name or number, if there are several."),
    ] = None,
) -> None:
    """Write a runner file from your vLLM or SGLang deployment. Nothing in the deployment is run."""
    from attnsweep.base.files import write_file
    from attnsweep.deployment.init import draft_runner

    if out and out.is_file():
        raise UserError(f"{out} exists already. Remove it, or give --out another name.")
    draft = draft_runner(source, server)
    if out is None:
        print(draft.text, end="")
        return
    write_file(out, draft.text)
    print(*draft.remarks, sep="\n", file=sys.stderr)
    print(
        f"Wrote {out}. Set its limits and traffic, then `attnsweep tune {shlex.quote(str(out))} --dry-run`."
    )
