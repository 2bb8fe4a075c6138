"""`weirlock serve` on a free loopback port."""

import os
import sys
from pathlib import Path

from rigs.processes import Process, free_port
from rigs.server import get

COMMAND = os.environ.get("WEIRLOCK_COMMAND", Path(sys.executable).with_name("weirlock"))


class Gateway(Process):
    """It runs in `folder`, and so reads any weirlock.toml there."""

    def __init__(self, folder, *flags, env=None):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        super().__init__(
            [COMMAND, "serve", "--listen", f"127.0.0.1:{self.port}", *flags],
            folder / f"gateway-{self.port}.log",
            cwd=folder,
            env={**os.environ, "WEIRLOCK_TABLE_DIR": str(folder / "tables"), **(env or {})},
        )

    def is_ready(self):
        return "listening on" in self.log

    def get(self, path="/", **options):
        return get(self.url + path, **options)
