"""The exception for invalid user input, and formatters for its messages."""

from collections.abc import Iterable
from difflib import get_close_matches


class BadInputError(Exception):
    """Invalid user input. The message names the file and the cause."""


def format_unknown_name(kind: str, name: object, valid_names: Iterable[str]) -> str:
    """Report an unknown `name` with its closest match, or else the first 20 `valid_names`."""
    choices = list(valid_names)
    close_matches = get_close_matches(str(name).lower(), choices, n=1)
    if close_matches:
        return f'unknown {kind} "{name}". Did you mean "{close_matches[0]}"?'
    choices_text = ", ".join(choices[:20]) + (", ..." if len(choices) > 20 else "")
    return f'unknown {kind} "{name}". Choose from: {choices_text}.'


def format_missing_extra(requirement: str, extra: str) -> str:
    return f'{requirement}. From a clone of bench, run: pip install -c constraints.txt ".[{extra}]"'
