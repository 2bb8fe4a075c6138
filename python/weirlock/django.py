"""Weirlock in Django.

Add "weirlock.django.Middleware" to `MIDDLEWARE`, and put the policy's keys in the setting
`WEIRLOCK`. Views import `shield` from here.
"""

from weirlock._views.django import answer as refusal_response
from weirlock._views.django_login import LoginBackend
from weirlock._views.django_middleware import Middleware, Throttle
from weirlock._views.django_settings import setting as _setting

__all__ = ["LoginBackend", "Middleware", "Throttle", "refusal_response", "shield"]

shield = _setting.shield
"""The shield that the setting `WEIRLOCK` describes."""
