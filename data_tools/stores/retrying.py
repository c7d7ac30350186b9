"""Try a request again if its failure may pass, and say why it has failed. A refusal is never tried again."""

import email.utils
import re
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar

from data_tools.errors import OpmixError
from data_tools.stores.store import RequestError

Result = TypeVar("Result")
PAUSES = (0.1, 0.3, 1.0, 3.0, 10.0, 20.0)  # seconds before each retry
_LONGEST_PAUSE = 300.0  # that a server may ask for
_TRANSIENT_STATUSES = (408, 425, 429, 500, 502, 503, 504)
_OF_CREDENTIALS = re.compile("Credential|Authenticat|Token|RefreshError|error_perm")  # in the name of an error's class


class DamagedAnswerError(Exception):
    """The answer came, but is not what the manifest describes. The message says how."""


class _Answer(NamedTuple):
    status: int | None
    headers: Mapping[str, str]


def with_retries(request: Callable[[], Result], failure: str, may_quote: bool, tries: int | None = None) -> Result:
    """Return what `request` gives. `failure` starts the error's message, as in "X cannot be read".

    Libraries put the whole address in their messages, so those are shown only if we `may_quote` them.
    """
    pauses = PAUSES[: tries - 1] if tries else PAUSES
    for pause in (*pauses, None):
        try:
            return request()
        except OpmixError:
            raise
        except Exception as error:  # each of fsspec's backends has errors of its own
            answer = _answer_in(error)
            cause = _cause(error, answer.status, may_quote)
            if not _is_transient(error, answer.status):
                raise RequestError(f"{failure}: {cause}.", answer.status) from None
        if pause is not None:
            time.sleep(max(pause, _seconds_asked(answer.headers)))
    raise RequestError(f"{failure}, after {len(pauses) + 1} tries: {cause}.", answer.status)


def _answer_in(error: BaseException) -> _Answer:
    """The server's status and headers, from wherever aiohttp, botocore, httpx, Azure or gcsfs keeps them."""
    response: Any = getattr(error, "response", None)
    if isinstance(response, dict) and (facts := response.get("ResponseMetadata")):
        return _Answer(facts.get("HTTPStatusCode"), facts.get("HTTPHeaders", {}))
    own = "code" if type(error).__name__ == "HttpError" else "status"  # aiohttp has a code for a broken answer too
    for holder, name in ((response, "status_code"), (error, own), (error, "status_code")):
        if isinstance(status := getattr(holder, name, None), int):
            return _Answer(int(status), getattr(holder, "headers", None) or {})
    if error.__cause__ and (answer := _answer_in(error.__cause__)).status:
        return answer
    if isinstance(error, OSError) and str(error).startswith("Forbidden"):  # gcsfs keeps no more of it
        return _Answer(403, {})
    return _Answer(404 if isinstance(error, FileNotFoundError) else None, {})


def _is_transient(error: Exception, status: int | None) -> bool:
    if status:
        return status in _TRANSIENT_STATUSES
    is_local = isinstance(error, OSError) and error.filename  # such as a full disk under the cache
    is_lasting = isinstance(error, ValueError | TypeError | NotImplementedError | PermissionError | ssl.SSLError)
    return not (is_local or is_lasting or _OF_CREDENTIALS.search(type(error).__name__))


def _cause(error: Exception, status: int | None, may_quote: bool) -> str:
    if isinstance(error, DamagedAnswerError):
        return str(error)
    if status:
        phrase = next((known.phrase for known in HTTPStatus if known == status), "")
        return f"the server answered {status} {phrase}".strip()
    detail = f": {str(error).strip().splitlines()[0]}" if may_quote and str(error).strip() else ""
    return f"the request failed ({type(error).__name__}{detail})"


def _seconds_asked(headers: Mapping[str, str]) -> float:
    """What Retry-After asks for, as a number of seconds or as a date."""
    asked = next((value for name, value in headers.items() if name.lower() == "retry-after"), "")
    with suppress(ValueError):
        seconds = int(asked) if asked.isdigit() else email.utils.parsedate_to_datetime(asked).timestamp() - time.time()
        return min(seconds, _LONGEST_PAUSE)
    return 0.0
