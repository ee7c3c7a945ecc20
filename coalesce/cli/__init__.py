"""The `coalesce` command."""

import atexit
import gc
import os
import signal
import sys
import warnings
from typing import Any, NoReturn

import click

from coalesce._common.units import DEFAULT_MEMORY
from coalesce.cli._summary import describe

__all__ = ["main"]

# What terminals and job schedulers end a process with.
_FATAL_SIGNALS = ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGXCPU", "SIGUSR1", "SIGUSR2")
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


@click.group()
@click.version_option(package_name="torch-coalesce")
def main() -> None:
    """Merge duplicate sparse coordinates."""


def _terminate(number: int, _frame: object) -> NoReturn:
    # Unwinding, unlike the default action, removes unfinished output.
    sys.exit(128 + number)


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    click.echo(f"Warning: {message}", err=True)


def _join_lists(_context: object, _option: object, lists: tuple[str, ...]) -> str | None:
    return ",".join(lists) if lists else None


@main.command("contacts")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="The map: .cool, .mcool, .scool, .parquet, .tsv[.gz] or .bg2[.gz]; - is standard output.",
)
@click.option("--pairs", metavar="FILE", help="Write the kept pairs, sorted; .gz gives bgzip.")
@click.option("--stats", metavar="FILE", help="Write the statistics of pairtools.")
@click.option(
    "--bin-size", metavar="SIZE", help="Such as 10kb; for a .mcool, also 10kb,1Mb or 1kbN or 4DN."
)
@click.option("--chromsizes", metavar="FILE", help="Names and lengths, in order; a .fai will do.")
@click.option("--bins", metavar="BED", help="A table of bins, which may be uneven.")
@click.option(
    "--format",
    metavar="NAME",
    help="pairs, hicpro, juicer, bedpe, bg2, coo or hicpro-matrix. Recognised if omitted.",
)
@click.option("--columns", metavar="C1,P1,C2,P2[,COUNT]", help="Any other layout, counted from 1.")
@click.option("--zero-based", is_flag=True, help="Positions count from 0.")
@click.option("--one-based", is_flag=True, help="Positions count from 1.")
@click.option(
    "--mirrored/--no-mirrored",
    default=None,
    help="Keep one copy of mirrored triangles, or add them up.",
)
@click.option("--keep-pcr-duplicates", is_flag=True, help="Count rows of pair type DD too.")
@click.option(
    "--skip-invalid", is_flag=True, help="Drop and count faulty rows instead of stopping."
)
@click.option("--dedup", is_flag=True, help="Keep one copy of each read pair, across all inputs.")
@click.option(
    "--max-mismatch", type=int, default=0, metavar="N", help="Copies may lie N bases off."
)
@click.option("--min-mapq", type=int, metavar="N", help="The least mapping quality of both ends.")
@click.option("--min-distance", metavar="SIZE", help="Drop closer pairs on one chromosome.")
@click.option(
    "--pair-types",
    metavar="UU,UR,RU",
    multiple=True,
    callback=_join_lists,
    help="Keep only these types.",
)
@click.option("--balance", is_flag=True, help="Add weights, as cooler balance does.")
@click.option("--cis-only", is_flag=True, help="Balance each chromosome by its own contacts.")
@click.option("--blacklist", metavar="BED", help="Regions for balancing to mask.")
@click.option("--assembly", metavar="NAME", help="To store; by default, that of the inputs.")
@click.option(
    "--cell-column",
    metavar="COLUMNS",
    multiple=True,
    callback=_join_lists,
    help="Where a row names its cell, such as 12,13 or barcode; else each input is a cell.",
)
@click.option("--min-cell-contacts", type=int, metavar="N", help="Leave out smaller cells.")
@click.option("--cells", metavar="TABLE", help="The cells to keep; a second column pools them.")
@click.option(
    "--plot", metavar="FILE", help="Draw the map and its checks, as a .png, .pdf or .svg."
)
@click.option("--report", metavar="JSON", help="Write the summary, with quality control.")
@click.option("--force", is_flag=True, help="Overwrite existing files.")
@click.option("--threads", type=int, metavar="N", help="By default, all usable CPUs.")
@click.option(
    "--memory", default=DEFAULT_MEMORY, show_default=True, metavar="SIZE", help="Spill beyond this."
)
@click.option("--tmpdir", metavar="DIR", help="Where to spill; by default, the temporary folder.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, or on 'local'.")
def _contacts(**options: Any) -> None:
    """Filter, deduplicate, bin, merge, coarsen, balance or convert Hi-C contacts.

    Each INPUT is a text file (plain, .gz, .lz4 or .zst), - for standard input, or a .cool, .mcool,
    .scool, .hic or .parquet. FILE::/GROUP names one matrix within a file.
    """
    outputs = [options.pop(name) for name in ("output", "pairs", "stats", "report", "plot")]
    if not any(outputs):
        raise click.UsageError(
            "Missing option '-o' / '--output', or another output such as --pairs."
        )
    for name in _FATAL_SIGNALS:
        # One that is ignored, as under nohup, stays so.
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _terminate)
    warnings.showwarning = _show_warning
    # Numba's many objects are no garbage, and searching them slows both its import and the exit.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    try:
        # Imported here, so that --help is instant.
        from coalesce.cli._progress import progress_bar
        from coalesce.hic._convert import convert
        from coalesce.hic._pass import Outputs

        report = convert(outputs=Outputs(*outputs), progress=progress_bar, **options)
        click.echo(describe(report), err=True)
    except BrokenPipeError:
        # The reader has seen enough. Python would complain when it flushes on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except MemoryError:
        raise click.ClickException("out of memory; pass a smaller --memory") from None
    except RuntimeError as error:
        if "can't start new thread" not in str(error):
            raise
        raise click.ClickException("no memory is left for a thread; pass fewer --threads") from None
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        raise click.ClickException(where + (error.strerror or str(error))) from None
    except (ValueError, ImportError) as error:
        raise click.ClickException(str(error)) from None
