"""Writes the results of checks as JUnit XML, for CI systems."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from envbuild import files
from envbuild.display.text import harmless
from envbuild.model.evidence import Result

_TAG_BY_STATUS = {"failed": "failure", "not-run": "skipped"}
# XML forbids these characters. It also forbids control characters, which `harmless` escapes.
_NOT_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


class Suite(NamedTuple):
    name: str
    results: Sequence[Result]


def write_junit(path: Path, suites: Iterable[Suite]) -> None:
    root = ElementTree.Element("testsuites")
    for name, results in suites:
        root.append(_suite_element(name, results))
    # ElementTree writes any character, whether XML allows it or not.
    text = harmless(ElementTree.tostring(root, encoding="unicode"))
    files.write_text(path, _NOT_XML.sub(_escape, text) + "\n")


def _suite_element(name: str, results: Sequence[Result]) -> ElementTree.Element:
    statuses = [result.status for result in results]
    suite = ElementTree.Element(
        "testsuite",
        failures=str(statuses.count("failed")),
        skipped=str(statuses.count("not-run")),
        name=name,
        tests=str(len(results)),
        errors="0",
    )
    for result in results:
        suite.append(_case_element(name, result))
    return suite


def _case_element(suite_name: str, result: Result) -> ElementTree.Element:
    case = ElementTree.Element("testcase", name=result.name, classname=suite_name, time=str(result.seconds or 0))
    if tag := _TAG_BY_STATUS.get(result.status):
        problem = ElementTree.SubElement(case, tag, message=result.detail)
        problem.text = "\n".join(part for part in (result.cause, result.remedy, result.output) if part)
    return case


def _escape(character: re.Match[str]) -> str:
    return character[0].encode("unicode_escape").decode()
