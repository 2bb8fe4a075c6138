"""A PostgreSQL server of the test's own."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from rigs.processes import Process, free_port, wait_until

PASSWORD = "hunter2"
_names = itertools.count()


def _program(name):
    """Debian keeps these out of PATH."""
    folders = [os.environ["PATH"], *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin")))]
    found = shutil.which(name, path=":".join(folders))
    assert found, f"{name} is missing: `make test` installs it"
    return found


class Postgres(Process):
    """It asks for a password. With `tls`, from `rigs.redis.certificates`, it insists on TLS."""

    def __init__(self, tls=None):
        self.port = free_port()
        # The server won't run as root, and another user can't enter pytest's folders.
        self.home = Path(tempfile.mkdtemp(prefix="postgres-"))
        user = "nobody" if os.geteuid() == 0 else None
        data = self.home / "data"
        settings = {"port": self.port, "listen_addresses": "127.0.0.1", "fsync": "off"}
        settings |= {"unix_socket_directories": self.home, "hba_file": self.home / "hba"}
        kind = "hostssl" if tls else "host"
        (self.home / "hba").write_text(f"local all all trust\n{kind} all all all scram-sha-256\n")
        (self.home / "password").write_text(PASSWORD)
        if tls:
            settings["ssl"] = "on"
            settings["ssl_cert_file"] = shutil.copy(tls.certificate, self.home)
            settings["ssl_key_file"] = shutil.copy(tls.key, self.home)
        for path in [self.home, *self.home.iterdir()] if user else ():
            shutil.chown(path, user)
        options = {"user": user, "cwd": self.home}
        init = [
            _program("initdb"),
            "--no-sync",
            "-U",
            "app",
            "-E",
            "UTF8",
            "--no-locale",
            "-A",
            "scram-sha-256",
        ]
        subprocess.run(
            [*init, "--pwfile", "password", data], check=True, capture_output=True, **options
        )
        flags = [f"--{name}={value}" for name, value in settings.items()]
        super().__init__([_program("postgres"), "-D", data, *flags], self.home / "log", **options)

    def is_ready(self):
        command = [_program("pg_isready"), "-q", "-h", self.home, "-p", str(self.port), "-U", "app"]
        return subprocess.run([*command, "-d", "postgres"]).returncode == 0

    def sql(self, statement, database="postgres"):
        command = [_program("psql"), "-XAt", "-h", self.home, "-p", str(self.port), "-U", "app"]
        done = subprocess.run([*command, "-c", statement, database], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def new_database(self):
        """Returns its URL."""
        name = f"ledger_{next(_names)}"
        self.sql(f"CREATE DATABASE {name}")
        return f"postgres://app:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def kill(self):
        """As a crash does, but its own processes, which have sessions of their own, end too."""
        if self.popen and self.popen.poll() is None:
            self.popen.send_signal(signal.SIGQUIT)
            wait_until(lambda: self.popen.poll() is not None)

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.home)
