"""Finding the logins among an app's routes."""

from collections.abc import Iterator, Sequence
from urllib.parse import urlsplit

from weirlock._asgi import route_tree
from weirlock._asgi.route_tree import Branch, Endpoint
from weirlock._core.door import Door


def review(door: Door, nodes: Sequence[Endpoint | Branch]) -> frozenset[str]:
    """Return the paths of the token URLs that `[bots]` defends."""
    token_paths = frozenset(_token_paths(nodes))
    door.engine.find_logins([f"POST {path}" for path in token_paths], door.has_login_guard)
    return token_paths if door.engine.has_bots() else frozenset()


def _token_paths(nodes: Sequence[Endpoint | Branch]) -> Iterator[str]:
    """The routes that OAuth2's password flow names as its token URL, which is often relative."""
    endpoints = [node for node in route_tree.walk(nodes) if isinstance(node, Endpoint)]
    urls = {_token_url(chain[-1]) for each in endpoints for chain in each.dependencies}
    posts = [each.template for each in endpoints if "POST" in each.methods]
    for path in ("/" + urlsplit(url).path.strip("./") for url in urls if url):
        exact = [template for template in posts if template.rstrip("/") == path]
        yield from exact or [each for each in posts if each.rstrip("/").endswith(path)]


def _token_url(dependency: object) -> str | None:
    for name in ("model", "flows", "password", "tokenUrl"):
        dependency = getattr(dependency, name, None)
    return dependency if isinstance(dependency, str) else None
