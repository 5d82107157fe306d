"""JSON over HTTP, to the replay server and to Connect's REST API."""

import json
import urllib.error
import urllib.request
from collections.abc import Mapping
from typing import Any

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class RunError(Exception):
    """A run gave no figures, or wrong records."""


def call(method: str, url: str, body: Mapping[str, object] | None = None, timeout: float = 150) -> Any:
    data = json.dumps(body).encode() if body else None
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"}, method=method)
    try:
        with DIRECT.open(request, timeout=timeout) as reply:
            return json.loads(reply.read() or "null")
    except urllib.error.HTTPError as error:
        raise RunError(f"{url}: {error.read().decode()}") from None
    except OSError as error:
        raise RunError(f"{url}: {error}") from None
