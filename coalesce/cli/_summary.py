"""The lines that end a run."""

from typing import Any


def describe(summary: dict[str, Any]) -> str:
    """Return the report as a few lines."""
    dropped = summary["rows_dropped"]
    reasons = ", ".join(
        f"{count:,} {reason.replace('_', ' ')}" for reason, count in dropped.items()
    )
    return (
        f"{_about_copies(summary)}\n"
        f"{summary['rows_read']:,} rows read, {summary['rows_kept']:,} kept, "
        f"{sum(dropped.values()):,} dropped{f' ({reasons})' if reasons else ''}\n"
        f"{summary['pixels']:,} pixels, {summary['contacts']:,} contacts, "
        f"{summary['share_merged']:.1%} of kept rows merged"
    )


def _about_copies(summary: dict[str, Any]) -> str:
    if not summary["qc"]["deduplicated"]:
        return (
            "PCR copies were not looked for (see --dedup); merging only adds up the rows of a pixel"
        )
    copies = summary["rows_dropped"].get("duplicate", 0)
    share = copies / (copies + summary["rows_kept"] or 1)
    return f"{copies:,} PCR copies removed, {share:.1%} of the rows that passed the filters"
