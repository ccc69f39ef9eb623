"""Which filters match which rows of a batch. Start at `match_index`."""
