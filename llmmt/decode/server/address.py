"""A server's URL, and the API key that the environment holds for it.

A URL may come from someone else's recipe, so no setting chooses a key: the environment says which
server each key is for.
"""

import os
import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator

from llmmt.runtime.errors import LlmmtError

API_KEYS = "LLMMT_API_KEYS"
_OPENAI = "https://api.openai.com"
# Narrower than a URL may be, so that no two parsers can disagree on the host.
_URL = re.compile(r"https?://([\w.-]+|\[[0-9a-f:]+\])(:\d+)?(/[\w.~%/-]*)?", re.I | re.ASCII)


def origin(url: str) -> str:
    """The scheme, the host and any unusual port, which together decide who receives a request."""
    if not _URL.fullmatch(url):
        raise ValueError(  # without the URL, which may hold a key
            "write a URL such as http://localhost:8000/v1, with no password and no query. A key "
            f"belongs in the environment variable {API_KEYS}"
        )
    parts = urlsplit(url.lower())
    usual_port = {"http": 80, "https": 443}[parts.scheme]
    host = parts.netloc.rpartition(":")[0] if parts.port == usual_port else parts.netloc
    return f"{parts.scheme}://{host}"


def _api_root(url: str) -> str:
    """The URL under which the endpoints lie, whether it was given with /v1 or with one of them."""
    return origin(url) + (re.sub(r"((/chat)?/completions)?/*$", "", urlsplit(url).path) or "/v1")


ServerUrl = Annotated[str, AfterValidator(_api_root)]
"""A setting that names a server."""


def api_key(url: str) -> str | None:
    """The key for this server, from entries such as https://api.example.com=KEY."""
    keys = {_OPENAI: os.environ.get("OPENAI_API_KEY", "").strip()}
    for number, entry in enumerate(os.environ.get(API_KEYS, "").split(), 1):
        place, has_key, key = entry.partition("=")
        try:
            keys[origin(place if has_key else "")] = key
        except ValueError:
            raise LlmmtError(
                f"Entry {number} of {API_KEYS} does not say which server its key is for. Write it "
                f"as {origin(url)}=KEY, with spaces between entries."
            ) from None
    key = keys.get(origin(url), "")
    if not re.fullmatch("[!-~]*", key):  # the HTTP client's own error would print it
        raise LlmmtError(f"The key for {origin(url)} has a character that no key has. Set it anew.")
    return key or None
