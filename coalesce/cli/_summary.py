"""The lines that end a run."""

from typing import Any


def describe(summary: dict[str, Any]) -> str:
    """Return the report as a few lines."""
    dropped = summary["rows_dropped"]
    reasons = ", ".join(
        f"{count:,} {reason.replace('_', ' ')}" for reason, count in dropped.items()
    )
    return (
        f"{summary['rows_read']:,} rows read, {summary['rows_kept']:,} kept, "
        f"{sum(dropped.values()):,} dropped{f' ({reasons})' if reasons else ''}\n"
        f"{summary['pixels']:,} pixels, {summary['contacts']:,} contacts, "
        f"{summary['share_merged']:.1%} of kept rows merged"
    )
