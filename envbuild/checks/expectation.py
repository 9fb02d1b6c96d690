"""Finds a check's `expect` text in a command's output. Only whole words and whole versions match.

For example, `2.1` matches "torch 2.1" and "2.1+cpu", but not "12.1" or "2.1.3".
"""

import re

# Chinese and Japanese put no spaces between words, so their characters never continue one.
_LETTER = r"[^\W\u2e80-\U0010ffff]"
_WORD_START = rf"(?<!{_LETTER})"
_WORD_END = rf"(?!{_LETTER})"
# A number does not start after a decimal point, as in 1.2.1 or .5. It may start after a row of dots: "sum...5".
_NO_POINT = r"(?<!\d\.)(?<!(?<![\w.])\.)"
# A number does not start after a minus sign, as in -5 or 1e-5. It may start after a hyphen: torch-2.1.
_NO_MINUS = rf"(?<!{_WORD_START}-)(?<!\d[eE]-)"
_NUMBER_START = rf"{_NO_POINT}{_NO_MINUS}{_WORD_START}[vV]?"
# A version does not end before ".3", ".post2" or "-rc1". It may end before "+cpu" or "-server", as for pip's ==.
_VERSION_END = rf"(?!\.?{_LETTER})(?![-~](?i:a|b|rc|alpha|beta|pre|preview|dev|nightly|post)(?![A-Za-z]))"


def is_printed(expect: str, output: str) -> bool:
    return bool(re.search(_left_boundary(expect) + re.escape(expect) + _right_boundary(expect), output))


def _left_boundary(expect: str) -> str:
    if expect[0].isdecimal():
        return _NUMBER_START
    if re.match(_LETTER, expect):
        return _WORD_START
    return ""


def _right_boundary(expect: str) -> str:
    if not re.match(_LETTER, expect[-1]):
        return ""
    last_word = expect.split()[-1]
    if re.search(r"\d", last_word):
        return _VERSION_END
    return _WORD_END
