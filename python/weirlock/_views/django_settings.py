"""The shield that the setting `WEIRLOCK` describes."""

from collections.abc import Callable, Mapping
from typing import Any

from django.conf import settings
from django.core.signals import setting_changed
from django.utils.module_loading import import_string

from weirlock._core.login import LoginGuard
from weirlock._native import PolicyError
from weirlock._shield import Shield


class Setting:
    """It follows `override_settings`. The store is opened at first use, not for `migrate`."""

    _guard: LoginGuard | None
    _guard_options: Mapping[str, str]

    def __init__(self) -> None:
        keys, file = self._read()
        self.shield = Shield._waiting(keys, file)
        self.shield._door.decorates_views = True
        self._keys = keys
        setting_changed.connect(self._change)

    def login_guard(self) -> LoginGuard:
        if self._guard is None:
            self._guard = self.shield.login_guard(**self._guard_options)
        return self._guard

    def _read(self) -> tuple[dict[str, Any], Any]:
        given = getattr(settings, "WEIRLOCK", {})
        if not isinstance(given, Mapping):
            raise PolicyError('the setting WEIRLOCK is a dict, such as {"limit": "300/minute"}')
        keys = {key.lower(): value for key, value in given.items()}
        self._guard = None
        self._guard_options = keys.pop("login_guard", None) or {}
        for key in ("identify", "on_event"):
            if isinstance(keys.get(key), str):
                keys[key] = _imported_late(keys[key])
        return keys, keys.pop("policy", None)

    def _change(self, setting: str, **details: object) -> None:
        if setting == "WEIRLOCK":
            earlier = self._keys
            self._keys, _ = self._read()
            self.shield._door.configure(dict.fromkeys(earlier) | self._keys)


def _imported_late(path: str) -> Callable[[Any], Any]:
    """The function's module may import `shield`, or models that aren't ready yet."""
    return lambda argument: import_string(path)(argument)


setting = Setting()
