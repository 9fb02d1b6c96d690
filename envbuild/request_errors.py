"""Says why an HTTP request failed, without showing any secret."""

from collections.abc import Iterator

import requests


def reason(error: requests.RequestException, timeout: float) -> str:
    """The messages of requests and urllib3 are not used: they repeat the URL's query, which may be a token."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"{error.response.status_code} {error.response.reason}"
    text = f"the request failed ({type(error).__name__})"
    # The deepest cause is the most exact, so a later cause replaces an earlier one.
    for cause in _causes(error):
        if isinstance(cause, TimeoutError):
            text = f"no answer within {timeout:g} s"
        elif isinstance(cause, OSError) and not isinstance(cause, requests.RequestException):
            text = cause.strerror or str(cause)
    if isinstance(error, requests.exceptions.ProxyError):
        return f"at the proxy, {text}"
    return text


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__
