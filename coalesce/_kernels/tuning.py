"""Every threshold of the engine. `make bench ARGS=thresholds` measures both sides of them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """Settings that change how fast a merge is, and never its result."""

    disabled: tuple[str, ...] = ()  # The names of strategies to pass over.

    # Strategies.
    min_sampled_rows: int = 1 << 16  # Fewer sort so quickly that looking first would not pay.
    max_few_rows: int = 1 << 17  # More leave a core's cache.
    max_few_lone_rows: int = 1 << 18  # On one thread, or with one column, buckets pay only later.
    max_few_team_rows: int = 1 << 19  # With more, a second copy of the words costs too much.
    max_unsplit_table_bits: int = 16  # A larger table leaves the cache.
    max_unsplit_table_threads: int = 4  # One thread fills it, which more would overtake.
    max_table_slots_per_row: int = 2  # With more, going through the slots outweighs the sort.
    min_converted_rows: int = 1 << 19  # Fewer values are gathered from the cache anyway.
    max_hashed_rows: int = 3 << 13  # More distinct rows leave the cache, and sorting wins.
    min_hashed_repeats: int = 32  # With fewer, filling the slots costs more than it saves.
    max_ranked_values: int = 1 << 18  # More than for whole rows, as wide keys sort slowly.
    min_ranked_repeats: int = 16  # Fewer than for whole rows, for the same reason.
    min_ranked_saving: int = 16  # Ranking a column costs as much as sorting by this many bits.
    max_sampled_rows: int = 1 << 12  # Enough to tell those counts apart.

    # Hashing.
    first_hash_slot_bits: int = 13  # The slots start small enough for the fastest cache.
    max_cached_hash_slot_bits: int = 17  # More slots repay hashing each row twice, to prefetch.
    hash_slots_per_row: int = 8  # Nearly empty slots make collisions, and mispredictions, rare.
    max_hash_table_rows: int = 1 << 19  # Rare rows escape the estimate, but seldom miss the cache.
    max_hash_collisions: int = 2  # For each row. Some evenly spaced ids crowd together.

    # Sorting.
    max_unbucketed_rows: int = 1 << 16  # This many fit the cache as they are.
    bucket_size_bits: int = 13  # Larger buckets fill quicker, but sort slower.
    cheap_bucket_bits: int = 8  # This many fill no slower than a few, and leave room for a value.
    min_bucket_size_bits: int = 11  # Yet smaller buckets take more passes to sort.
    max_bucket_bits: int = 12  # With more buckets, the lines being written leave the cache.
    max_digit_bits: int = 14  # A wider digit's counts cost more than the pass that it saves.
    max_counted_rows: int = 1 << 18  # With more, one thread's scattered writes leave the cache.
    max_merge_sorted_tie: int = 1024  # A longer tie is worth a radix sort of its own.

    # Folding.
    max_unsorted_totals: int = 1 << 18  # More leave the cache, so ids are sorted first.
    max_unsorted_width: int = 16  # Wider rows repay a sort, after which all threads can fold.
    max_unsorted_values: int = 1 << 19  # Unless there are no more values than this.

    # Searching.
    rows_per_search_slot: int = 2  # A finer table misses the cache more than it shortens a search.

    # Threads.
    min_task_rows: int = 1 << 16  # Waking a thread costs more than two smaller tasks save.
    min_team_task_rows: int = 1 << 14  # Fewer do not repay moving them between two caches.
    bytes_per_task_row: int = 64  # Moving this much takes as long as a pass over a narrow row.
    tasks_per_thread: int = 4  # So that a slow core or a heavy task does not hold up the rest.


DEFAULT_TUNING = Tuning()
