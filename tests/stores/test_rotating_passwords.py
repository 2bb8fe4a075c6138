"""A cloud's token for Redis expires, so it comes from a file at each connection."""

import pytest
from rigs.asgi import call, shielded
from rigs.processes import wait_until
from rigs.redis import Server

from weirlock import PolicyError, Shield, StoreError


def test_a_new_password_needs_no_restart(tmp_path):
    file = tmp_path / "token"
    with Server(tmp_path) as redis:
        url = redis.url.replace("//", "//app@") + f"?password_file={file}"
        redis("ACL", "SETUSER", "app", "on", ">first", "~*", "+@all")
        file.write_text("first\n")
        app, shield = shielded(store=url, store_timeout="10s", limit="9999/day")
        assert call(app).status_code == 200

        redis("ACL", "SETUSER", "app", "resetpass", ">second")
        redis("CLIENT", "KILL", "USER", "app")
        wait_until(lambda: call(app) and "wrong password" in (shield.health().error or ""))
        file.write_text("second\r\n", encoding="utf-8-sig")
        wait_until(lambda: call(app) and shield.health().healthy)
        assert shield.operator.bans() == []


def test_a_file_that_cannot_serve_is_named(tmp_path):
    with pytest.raises((PolicyError, StoreError), match="can't read the password in"):
        Shield(store=f"redis://127.0.0.1:1?password_file={tmp_path}/gone")
    with pytest.raises(PolicyError, match="either"):
        Shield(store=f"redis://:secret@127.0.0.1:1?password_file={tmp_path}/gone")
