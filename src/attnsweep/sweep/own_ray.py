"""Starting a Ray cluster that speaks to nothing beyond this machine."""

import contextlib
import functools
import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def kept_to_this_machine() -> Iterator[None]:
    """Start Ray's processes inside this. Workers must be given the real HOME through their runtime_env.

    Even with usage statistics off, Ray asks the clouds' metadata addresses where it is running, unless
    its home folder holds a cluster's config. So it gets a home folder that does.
    """
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, this keeps Ray on loopback
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex())  # it would otherwise be kept in that folder
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
    real_home = str(Path.home())
    os.environ["HOME"] = _home().name
    try:
        yield
    finally:
        os.environ["HOME"] = real_home


@functools.cache
def _home() -> tempfile.TemporaryDirectory[str]:
    """Kept until we exit, since Ray reads it some time after it has started."""
    folder = tempfile.TemporaryDirectory(prefix="attnsweep-ray-", ignore_cleanup_errors=True)
    Path(folder.name, "ray_bootstrap_config.yaml").write_text("{}")
    return folder
