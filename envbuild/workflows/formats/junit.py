"""Results as JUnit XML, for CI systems."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree import ElementTree

from envbuild import files
from envbuild.display.text import harmless
from envbuild.model.evidence import Result

_TAGS = {"failed": "failure", "not-run": "skipped"}
# Beside the control characters, which `harmless` takes care of.
_NOT_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def write_junit(path: Path, suites: Iterable[tuple[str, Sequence[Result]]]) -> None:
    root = ElementTree.Element("testsuites")
    for name, results in suites:
        counts = {"failures": "failed", "skipped": "not-run"}
        totals = {key: str(sum(one.status == status for one in results)) for key, status in counts.items()}
        suite = ElementTree.SubElement(root, "testsuite", totals, name=name, tests=str(len(results)), errors="0")
        for result in results:
            case = ElementTree.SubElement(
                suite, "testcase", name=result.name, classname=name, time=str(result.seconds or 0)
            )
            if tag := _TAGS.get(result.status):
                body = "\n".join(filter(None, (result.cause, result.remedy, result.output)))
                ElementTree.SubElement(case, tag, message=result.detail).text = body
    # ElementTree writes any character, whether XML allows it or not.
    text = harmless(ElementTree.tostring(root, encoding="unicode"))
    files.write_text(path, _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], text) + "\n")
