"""Convert a gate `Verdict` to report blocks or JUnit XML."""

from collections import Counter
from xml.etree import ElementTree

from bench.reporting.document import Block, BulletList, Heading, ReportTable, replace_unprintable
from bench.results.gate import Verdict

_CHECK_STATUS_ORDER = ("breach", "pass", "skipped")


def build_gate_blocks(verdict: Verdict) -> list[Block]:
    evaluated_count = sum(check.verdict != "skipped" for check in verdict.checks)
    status_text = f"passed all {evaluated_count} checks"
    if not verdict.passed:
        status_text = f"breached {len(verdict.breaches)} of {evaluated_count} checks"
    skipped_counts = Counter(check.note for check in verdict.checks if check.verdict == "skipped")
    status_text += "".join(f", skipped {count} ({note})" for note, count in skipped_counts.items())
    rows = [
        [
            check.verdict.replace("breach", "BREACH"),
            check.row_id,
            check.subject,
            check.measured,
            check.limit,
            check.note,
        ]
        for check in sorted(
            verdict.checks, key=lambda check: _CHECK_STATUS_ORDER.index(check.verdict)
        )
    ]
    headers = ["Verdict", "Row", "Check", "Measured", "Must be", "Note"]
    return [
        Heading(3, f"Gate: {verdict.name} {status_text}"),
        *([BulletList(verdict.warnings)] if verdict.warnings else []),
        ReportTable(headers, rows),
    ]


def render_junit_xml(verdict: Verdict) -> bytes:
    root = ElementTree.Element("testsuites")
    suite_element = ElementTree.SubElement(
        root,
        "testsuite",
        name=replace_unprintable(verdict.name),
        tests=str(len(verdict.checks)),
        failures=str(len(verdict.breaches)),
        skipped=str(sum(check.verdict == "skipped" for check in verdict.checks)),
        errors="0",
    )
    # GitLab shows only the first of the test cases that have the same class name and name.
    name_counts: Counter[tuple[str, str]] = Counter()
    for check in verdict.checks:
        class_name, name = replace_unprintable(check.row_id), replace_unprintable(check.subject)
        name_counts[class_name, name] += 1
        if (count := name_counts[class_name, name]) > 1:
            name = f"{name} #{count}"
        case_element = ElementTree.SubElement(
            suite_element, "testcase", classname=class_name, name=name
        )
        message_parts = [check.measured, check.limit and f"must be {check.limit}", check.note]
        message = replace_unprintable("; ".join(filter(None, message_parts)))
        if check.verdict != "pass":
            tag = "failure" if check.verdict == "breach" else "skipped"
            ElementTree.SubElement(case_element, tag, message=message).text = message
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))
