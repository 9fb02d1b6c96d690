"""Results as JUnit XML, for CI systems."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree import ElementTree

from envbuild import files
from envbuild.cli.output import harmless
from envbuild.model.evidence import Result

_TAGS = {"failed": "failure", "not-run": "skipped"}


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
                ElementTree.SubElement(case, tag, message=harmless(result.detail)).text = harmless(body)
    files.write_text(path, ElementTree.tostring(root, encoding="unicode") + "\n")
