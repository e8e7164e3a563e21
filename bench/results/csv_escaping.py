"""Escaping of CSV fields that a spreadsheet would otherwise evaluate as formulas."""

import re

_FORMULA_PATTERN = re.compile(r"'*[=+\-@\t\r]")
_NUMBER_PATTERN = re.compile(r"[-+]?\d+(\.\d+)?")


def escape_formula(text: str) -> str:
    return (
        f"'{text}" if _FORMULA_PATTERN.match(text) and not _NUMBER_PATTERN.fullmatch(text) else text
    )


def unescape_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA_PATTERN.match(text) else text
