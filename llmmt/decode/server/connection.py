"""HTTP requests to a server, with retries, and with errors that never show the key."""

import random
from collections.abc import Callable
from http import HTTPStatus
from threading import Event

import requests
from requests.adapters import HTTPAdapter

from llmmt.decode.server.address import API_KEYS, api_key, origin
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.progress import say

WAITS = (0.5, 1, 2, 4, 8, 15, 30, 60, 60, 60, 60)
"""Seconds before each retry: five minutes in all, in which a server can restart."""
_TIMEOUT = (10, 600)  # seconds to connect, and to wait for an answer
_TRANSIENT = {408, 429, 500, 502, 503, 504, 529}
_LONGEST_WAIT = 600


class Refused(LlmmtError):
    """The server answered with an error that a retry would not mend."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Connection:
    """Threads share it, and it keeps a socket open for each."""

    def __init__(self, url: str, threads: int) -> None:
        self.url, self._key = url, api_key(url)
        self._session = requests.Session()
        self._session.mount(url, HTTPAdapter(pool_maxsize=threads))
        self._session.auth = self._authorize  # being set, it also keeps ~/.netrc out
        self._session.trust_env = url.startswith("https:")  # a proxy could read plain HTTP
        self._has_answered = False
        self._reported: set[int | None] = set()

    def request(
        self,
        endpoint: str,
        body: object = None,
        cancelled: Event | None = None,
        is_answer: Callable[[bytes], bool] = lambda content: True,
    ) -> requests.Response:
        """The answer to a POST of `body`, or to a GET. Retries back off exponentially."""
        for wait in (*WAITS, None):
            status, asked = None, ""
            try:
                response = self._send(endpoint, body)
            except requests.RequestException as error:
                problem = f"{self.url} does not answer: {_root_cause(error)}."
                if not self._has_answered:  # most likely a wrong address, which should fail at once
                    remedy = "Check the URL, and that the server has finished starting."
                    raise LlmmtError(f"{problem} {remedy}") from None
            else:
                if response.ok and is_answer(response.content):
                    return response
                status, problem = response.status_code, self.describe(response)
                if response.ok:  # some servers report a passing fault like this
                    problem += " That is no completion."
                elif status not in _TRANSIENT:
                    raise Refused(status, problem)
                asked = response.headers.get("Retry-After", "")
            if wait is None or (cancelled and cancelled.is_set()):
                break
            if status not in self._reported:
                self._reported.add(status)
                say(f"translate: {problem} Retrying.")
            # The jitter keeps requests that failed together from coming back together.
            seconds = max(wait * random.uniform(0.75, 1.25), int(asked) if asked.isdecimal() else 0)
            if (cancelled or Event()).wait(min(seconds, _LONGEST_WAIT)):
                break
        is_limited = status == HTTPStatus.TOO_MANY_REQUESTS
        remedy = "Lower --batch-size, or check your quota" if is_limited else "Check its log"
        raise LlmmtError(
            f"{problem} {len(WAITS)} retries did not help. {remedy}; with --out, the same command "
            "then goes on after the last saved block."
        )

    def describe(self, response: requests.Response) -> str:
        """An answer as a sentence for an error message."""
        words = " ".join(self._without_key(_error_message(response)).split())[:300].rstrip(".")
        words = "".join(filter(str.isprintable, words))
        return f"{response.url} answered {response.status_code}" + (f": {words}." if words else ".")

    def _send(self, endpoint: str, body: object) -> requests.Response:
        method, url = "GET" if body is None else "POST", f"{self.url}/{endpoint}"
        # A redirect could lead the key and the text to another host.
        response = self._session.request(
            method, url, json=body, timeout=_TIMEOUT, allow_redirects=False
        )
        self._has_answered = True
        if response.is_redirect:
            target = self._without_key(response.headers["Location"])
            raise LlmmtError(f"{url} redirects to {target}. If you mean that server, name it.")
        # A right key may lack the scope for one endpoint, such as the list of models.
        if response.status_code == HTTPStatus.UNAUTHORIZED and "scope" not in response.text:
            problem = "does not accept its key" if self._key else "needs a key"
            # Without the server's own words, which often quote part of the key.
            raise LlmmtError(f"{self.url} {problem}. Run: export {API_KEYS}={origin(self.url)}=KEY")
        return response

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"
        return request

    def _without_key(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text


def _error_message(response: requests.Response) -> str:
    try:
        found = response.json()
    except ValueError:
        return response.text
    for name in ("error", "detail", "message"):  # servers nest it in these, in this order
        if isinstance(found, dict):
            found = found.get(name) or found
    return str(found)


def _root_cause(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return (getattr(error, "strerror", None) or str(error)).rstrip(".")
