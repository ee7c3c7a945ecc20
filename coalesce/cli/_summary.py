"""The lines that end a run."""

from typing import Any


def describe(summary: dict[str, Any]) -> str:
    """Return the report as a few lines."""
    dropped = summary["rows_dropped"]
    reasons = ", ".join(
        f"{count:,} {reason.replace('_', ' ')}" for reason, count in dropped.items()
    )
    unread = ", ".join(summary["qc"].get("pixel_columns_not_copied", ()))
    has_map = summary["pixels"] is not None
    return (
        (f"Pixel columns not copied: {unread}\n" if unread else "")
        + (
            f"{_about_copies(summary)}\n"
            f"{summary['rows_read']:,} rows read, {summary['rows_kept']:,} kept, "
            f"{sum(dropped.values()):,} dropped{f' ({reasons})' if reasons else ''}"
        )
        + (_about_pixels(summary) if has_map else "")
    )


def _about_pixels(summary: dict[str, Any]) -> str:
    return (
        f"\n{summary['pixels']:,} pixels, {summary['contacts']:,} contacts, "
        f"{summary['share_merged']:.1%} of kept rows merged"
    )


def _about_copies(summary: dict[str, Any]) -> str:
    copies = sum(summary["rows_dropped"].get(one, 0) for one in ("duplicate", "pcr_duplicate"))
    if not summary["qc"]["deduplicated"]:
        remark = "merging only adds up the rows of a pixel"
        if copies:
            remark = f"{copies:,} that were marked DD are removed"
        return f"PCR copies were not looked for (see --dedup); {remark}"
    share = copies / (copies + summary["rows_kept"] or 1)
    return f"{copies:,} PCR copies removed, {share:.1%} of the rows that passed the filters"
