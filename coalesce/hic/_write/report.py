"""Writes the report, and the statistics."""

import json
from collections.abc import Iterable, Mapping
from typing import Any


def write_report(path: str, report: dict[str, Any], cells: Iterable[list[Any]] | None) -> None:
    """The `cells` go under `qc`, a line each. They may be millions, and so come in parts."""
    with open(path, "w") as file:
        if cells is None:
            print(json.dumps(report, indent=2), file=file)
            return
        text = json.dumps({**report, "qc": {**report["qc"], "cells": []}}, indent=2)
        head, _, tail = text.rpartition("]")
        file.write(head)
        for number, part in enumerate(cells):
            lines = json.dumps(part)[1:-1].replace('}, {"name": ', '},\n      {"name": ')
            file.write(f"{',' * (number > 0)}\n      {lines}")
        print(f"\n    ]{tail}", file=file)


def write_stats(path: str, table: Mapping[str, float]) -> None:
    """Write a line for each entry."""
    with open(path, "w", encoding="utf-8") as file:
        file.writelines(f"{key}\t{value}\n" for key, value in table.items())
