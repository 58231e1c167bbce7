"""Camera passwords: where they sit in a source's text, and how they stay out of everything that is shown."""

import re
from urllib.parse import quote, unquote

# Up to the last @, since people paste passwords that hold @, / or # as they are. The scheme may be mistyped or missing.
_LOGINS = (re.compile(r"://(.*@)", re.DOTALL), re.compile(r"(?:^|/)([^/:]*:.*@)", re.DOTALL))
_SETTING = re.compile(
    r"(?:pass(?:word|wd|phrase|code)?|ps?wd?|pas|[?&]p|token|secret|key|auth|sig(?:nature)?)"
    r"""\s*=\s*("[^"]*"|'[^']*'|[^&]*)""",
    re.IGNORECASE,
)
_RAW_LOGIN = re.compile(r"(\w+://[^/:@\[]*:)(?!\d+/)(.*)(@[^@]*)", re.DOTALL)


def redact(text: str) -> str:
    """`text` without its `user:password@`, and with `***` for the value of a setting such as `password=`."""
    shown = list(text)
    for setting in _SETTING.finditer(text):
        start, end = setting.span(1)
        shown[start:end] = ["***", *[""] * (end - start - 1)] if end > start else []
    if login := _LOGINS[0].search(text) or _LOGINS[1].search(text):
        del shown[login.start(1) : login.end(1)]
    return "".join(shown)


def scrub(message: str, location: str) -> str:
    """A library's `message` about `location`, without any of its secrets, in whatever form they are quoted."""
    secrets = [login.partition(":")[2] or login for login in re.findall(r"://(\S*)@", location)]
    for value in _SETTING.findall(location):
        secrets += [value.strip("\"'"), *value.strip("\"'").split()[:1]]
    forms = {form for secret in secrets for form in (secret, unquote(secret), quote(secret, safe="%")) if form}
    for form in sorted(forms, key=len, reverse=True):
        message = message.replace(form, "***")
    return message


def escape_password(url: str) -> str:
    """`url` with its password percent-encoded, as FFmpeg and GStreamer need it."""
    login = _RAW_LOGIN.fullmatch(url)
    if not login:
        return url
    password = re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", login[2])
    return login[1] + quote(password, safe="%") + login[3]
