"""What users merge with today. Each peer gets its preferred layout outside the timing."""

from importlib.util import find_spec
from math import prod

import numpy as np
import torch
from torch_geometric.utils import coalesce as pyg_coalesce

# A machine with a GPU may lack these, and they run only on the CPU.
HAS_CPU_PEERS = all(map(find_spec, ("duckdb", "polars", "pyarrow", "scipy")))
if HAS_CPU_PEERS:
    import duckdb
    import polars
    import pyarrow
    import scipy.sparse

# Beyond this, a CSR matrix's row pointers outweigh the data.
MAX_CSR_ROWS = 10**8
UFUNCS = {"sum": np.add, "mean": np.add, "max": np.maximum, "prod": np.multiply}


def as_tensors(result):
    """Bring any contender's result to `(coords, values)` tensors on the CPU."""
    if isinstance(result, tuple):
        return tuple(part.cpu() for part in result)
    if isinstance(result, pyarrow.Table):
        result = polars.from_arrow(result)
    if isinstance(result, polars.DataFrame):
        coords = result.select(polars.selectors.starts_with("c")).to_torch()
        return coords, result.select(polars.selectors.starts_with("v")).to_torch().squeeze(1)
    return torch.from_numpy(np.stack(result.coords, 1)).long(), torch.from_numpy(result.data)


def bounds(coords):
    lows, highs = coords.amin(0), coords.amax(0)
    return lows, [high - low + 1 for low, high in zip(lows.tolist(), highs.tolist(), strict=True)]


def pack(columns, extents):
    key = columns[0]
    for column, extent in zip(columns[1:], extents[1:], strict=True):
        key = key * extent + column
    return key


def _sum_by(inverse, size, values):
    return values.new_zeros(size, *values.shape[1:]).index_add_(0, inverse, values)


def _sort_words(columns, widths):
    """Sort in place one word that holds the packed key and the row's number.

    Return the distinct rows, the rows' numbers in order, and where each run of those starts.
    """
    words, *others = columns
    row_bits = (len(words) - 1).bit_length()
    for column, width in zip(others, widths[1:], strict=True):
        words = words << width | column
    words = words << row_bits | np.arange(len(words))
    words.sort()
    keys = words >> row_bits
    starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
    keys, rows = keys[starts], np.empty((len(widths), len(starts)), np.int64)
    for column in range(len(widths) - 1, 0, -1):
        rows[column] = keys & (1 << widths[column]) - 1
        keys >>= widths[column]
    rows[0] = keys
    return rows.T, words & (1 << row_bits) - 1, starts


def sorting_words(coords, values, extents, reduce="sum"):
    """NumPy's sort of words, and then `reduceat`."""
    widths = [(n - 1).bit_length() for n in extents]
    if (len(coords) - 1).bit_length() + sum(widths) > 63:
        return {}

    def merge():
        rows, order, starts = _sort_words(coords.numpy(), widths)
        totals = ufunc.reduceat(values.numpy()[order], starts)
        if reduce == "mean":
            totals /= _run_lengths(starts, len(order))
        return torch.from_numpy(rows), torch.from_numpy(totals)

    coords, values, ufunc = coords.T.contiguous(), values.detach(), UFUNCS[reduce]
    return {"NumPy": merge}


def grouping_words(columns, widths, low=0):
    """NumPy's sort of words, and then the four tensors of `Groups`. No column is below `low`."""
    rows, order, starts = _sort_words(columns - low if low else columns, widths)
    counts, inverse = _run_lengths(starts, len(order)), np.empty_like(order)
    inverse[order] = np.arange(len(starts)).repeat(counts)
    return tuple(
        map(torch.from_numpy, (rows + low if low else rows, inverse, counts, order[starts]))
    )


def _run_lengths(starts, size):
    return np.concatenate([starts[1:], [size]]) - starts


def _duckdb(frame, keys, values):
    connection = duckdb.connect(config={"threads": torch.get_num_threads()})
    connection.execute("SET enable_progress_bar = false")
    connection.from_arrow(frame.to_arrow()).create("given")
    outputs = ", ".join([*keys, *(f"sum({name}) AS {name}" for name in values)])
    query = f"SELECT {outputs} FROM given GROUP BY ALL ORDER BY {', '.join(keys)}"
    return lambda: connection.sql(query).to_arrow_table()


def peers(coords, values, frames=True):
    """Return the peers that can take this input, by name; with `frames`, Polars and DuckDB too."""
    lows, extents = bounds(coords)
    found, on_cpu = {}, values.is_cpu and HAS_CPU_PEERS

    def unique_rows():
        rows, inverse = torch.unique(coords, dim=0, return_inverse=True)
        return rows, _sum_by(inverse, len(rows), values)

    if prod(extents) >= 2**63:
        if not on_cpu:
            found["torch.unique(dim=0)"] = unique_rows
    else:
        index = (coords - lows).T.contiguous()

        def sparse():
            shape = (*extents, *values.shape[1:])
            out = torch.sparse_coo_tensor(index, values, shape, check_invariants=False).coalesce()
            return out.indices().T, out.values()

        def packed():
            keys, inverse = torch.unique(pack(index, extents), return_inverse=True)
            sums = _sum_by(inverse, len(keys), values)
            columns = []
            for extent in extents[:0:-1]:
                columns.append(keys % extent)
                keys = keys // extent
            return torch.stack([keys, *columns[::-1]]).T, sums

        def pyg():
            merged, sums = pyg_coalesce(index, values, max(extents))
            return merged.T, sums

        found |= {"torch.sparse": sparse, "torch.unique": packed}
        if values.is_cpu:
            found |= sorting_words(coords - lows, values, extents)
        if len(extents) == 2:
            found["PyG"] = pyg
        if len(extents) == 2 and values.dim() == 1 and extents[0] < MAX_CSR_ROWS and on_cpu:
            triplets = (values.detach().numpy(), tuple(index.numpy()))
            found["SciPy"] = lambda: scipy.sparse.coo_array(triplets, extents).tocsr().tocoo()

    if on_cpu and frames:
        keys = {f"c{i}": column.contiguous().numpy() for i, column in enumerate(coords.T)}
        matrix = values.detach().reshape(len(values), -1)
        data = {f"v{i}": column.contiguous().numpy() for i, column in enumerate(matrix.T)}
        frame = polars.DataFrame(keys | data)
        found["Polars"] = lambda: frame.group_by(list(keys)).sum().sort(list(keys))
        found["DuckDB"] = _duckdb(frame, list(keys), list(data))
    return found
