"""docs/errors.md lists exactly the error codes and findings that the source has, each with its true exit codes."""

import ast
import re
from collections import defaultdict

import pytest

from tests.rig.error_codes import ErrorCodes, finding_names, read_package
from tests.rig.project import ROOT

SOURCES = read_package()
FOUND = ErrorCodes(SOURCES)


def rows(first_heading):
    """The rows of every table on the page whose first column has this heading."""
    page = (ROOT / "docs/errors.md").read_text(encoding="utf-8")
    tables = re.findall(rf"^\| {first_heading} \|.*\n\|-.*\n((?:\|.*\n)+)", page, re.MULTILINE)
    lines = "".join(tables).splitlines()
    return [[cell.strip(" `") for cell in line.strip("|").split("|")] for line in lines]


def documented_exit_codes():
    return {row[0]: {int(number) for number in row[1].split(",")} for row in rows("Code")}


def test_every_code_in_the_source_can_be_read():
    assert FOUND.unreadable == [], "Write the code as a string, or add the expression to CODES_FROM_DATA."


def test_every_code_is_on_the_page():
    missing = FOUND.exit_codes.keys() - documented_exit_codes().keys()
    assert sorted(missing) == [], "Add these to docs/errors.md."


def test_every_code_on_the_page_exists():
    unknown = documented_exit_codes().keys() - FOUND.exit_codes.keys()
    assert sorted(unknown) == [], "Remove these from docs/errors.md."


def test_the_exit_codes_on_the_page_are_right():
    documented = documented_exit_codes()
    shared = sorted(documented.keys() & FOUND.exit_codes.keys())
    assert {code: documented[code] for code in shared} == {code: FOUND.exit_codes[code] for code in shared}


def test_each_code_has_one_row_with_a_cause_and_a_remedy():
    by_code = defaultdict(list)
    for code, _, cause, remedy in rows("Code"):
        assert cause, code
        assert remedy, code
        by_code[code].append(cause)
    assert [code for code, causes in by_code.items() if len(causes) > 1] == []


def test_the_findings_on_the_page_are_those_of_doctor_and_verify():
    assert {row[0] for row in rows("Finding")} == finding_names(SOURCES)


def codes_in(text):
    """Reads a module beside a small errors.py."""
    classes = "class EnvbuildError: exit_code = 1\nclass Refused(EnvbuildError): ...\n"
    classes += "THREE = 3\nclass Unavailable(EnvbuildError): exit_code = THREE"
    return ErrorCodes({"errors.py": ast.parse(classes), "example.py": ast.parse(text)})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("errors.Refused(code='a', message='')", {"a": {1}}),
        ("CODE = 'a'\ndef f(): raise Unavailable(CODE, '')", {"a": {3}}),
        ("def f(x):\n kind = Refused if x else Unavailable\n raise kind('a', '')", {"a": {1, 3}}),
        (
            "def f(x):\n kind, code = (Refused, 'a') if x else (Unavailable, 'b')\n raise kind(code, '')",
            {"a": {1}, "b": {3}},
        ),
        ("def make(code): return Refused(code, '')\nmake('a')\nmake(code='b')", {"a": {1}, "b": {1}}),
        ("class Own(Unavailable):\n def __init__(self, text): super().__init__('a', text)\nOwn('x')", {"a": {3}}),
        ("class Own(Unavailable):\n def __init__(self, code): super().__init__(code, '')\nOwn('a')", {"a": {3}}),
        ("def again(error): return Refused(error.code, '')", {}),
    ],
)
def test_the_reader_follows_a_code_through_names_and_helpers(text, expected):
    found = codes_in(text)
    assert found.unreadable == []
    assert found.exit_codes == expected


@pytest.mark.parametrize(
    "text",
    [
        "def f(tool): raise Refused(f'no-{tool}', '')",
        "def f(x): raise Refused(CODES[x], '')",
        "def f(arguments): raise Refused(*arguments)",
        "def never_called(code): return Refused(code, '')",
        "def make(code): return Refused(code, '')\nmake('a')\nmake(choose())",
        "refuse = partial(Refused, 'a')",
        "KINDS = {404: Refused}",
    ],
)
def test_the_reader_reports_a_code_that_it_cannot_follow(text):
    assert codes_in(text).unreadable
