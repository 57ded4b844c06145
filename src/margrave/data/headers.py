"""Checking the JSON in our files. A checksum shows only that it is what some writer meant."""

import json
from typing import Any

COUNT = range(2**63)


def amount(value: Any) -> bool:
    """Whether a value is a number from 0 up to infinity."""
    return isinstance(value, int | float) and float(value) >= 0


def parse(text: bytes, finite: bool = False) -> Any:
    """JSON, or ValueError. If `finite`, it may not hold NaN or Infinity."""
    try:
        return json.loads(text, parse_constant=int if finite else None)  # `int` refuses them
    except RecursionError:
        raise ValueError("the header is nested too deeply") from None


def check(value: Any, form: Any, name: str = "the header") -> None:
    """Raise ValueError unless a value has a form, which is one of these:

    - a dict of forms by key; a key that ends with "?" may be missing or null
    - a list of one form, for any number of items
    - a range of whole numbers, a type, or a function that says whether the value is fine
    """
    if isinstance(form, dict):
        check(value, dict, name)
        for key, part in form.items():
            found = value.get(key.removesuffix("?"))
            if found is not None or not key.endswith("?"):
                check(found, part, key.removesuffix("?"))
    elif isinstance(form, list):
        check(value, list, name)
        for item in value:
            check(item, form[0], f"an item of {name}")
    elif not _suits(value, form):
        raise ValueError(f"{name} cannot be {json.dumps(value)[:40]}")


def _suits(value: Any, form: Any) -> bool:
    if isinstance(form, range):
        return type(value) is int and value in form
    try:
        return isinstance(value, form) if isinstance(form, type) else bool(form(value))
    except (OverflowError, TypeError):
        return False
