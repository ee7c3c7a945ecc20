"""The names by which kernels use the instructions of `llvm*.py`, and how far ahead they look."""

from coalesce._kernels.runtime.jit import instruction

BLOCK = 128
"""Rows that a kernel takes at once: arithmetic in a loop that vectorises, then the rest."""
LINE = 64
"""The bytes in a cache line."""
LOOK_AHEAD = 64
"""How many steps ahead a kernel prefetches a row that it will reach by a random jump."""
STREAM_AHEAD = 2048
"""How many bytes ahead it prefetches memory that it reads or writes in order."""

any_lane = instruction("any_lane")
assume = instruction("assume")
branchless_where = instruction("branchless_where")
call_python = instruction("call_python")
cast_lanes = instruction("cast_lanes")
copy_bytes = instruction("copy_bytes")
exclusive_cumsum = instruction("exclusive_cumsum")
full_lanes = instruction("full_lanes")
leading_zeros = instruction("leading_zeros")
load_lanes = instruction("load_lanes")
load_word = instruction("load_word")
make_tile = instruction("make_tile")
pointer_like = instruction("pointer_like")
prefetch = instruction("prefetch")
prefetch_lanes = instruction("prefetch_lanes")
prefetch_to_write = instruction("prefetch_to_write")
read_ahead = instruction("read_ahead")
split_lines = instruction("split_lines")
stack_array = instruction("stack_array")
store_lanes = instruction("store_lanes")
sum_lanes = instruction("sum_lanes")
trailing_zeros = instruction("trailing_zeros")
tuple_setitem = instruction("tuple_setitem")
where = instruction("where")
where_rarely = instruction("where_rarely")
white_space_bits = instruction("white_space_bits")
write_ahead = instruction("write_ahead")
