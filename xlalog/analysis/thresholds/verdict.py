"""The verdict `healthy`."""

FEWEST_CACHED_RUNS = 2
"""One run from the cache can be luck; the second shows that the job reuses its graphs."""

FEWEST_RUNS_PER_RANK = 3
"""The first two steps compile as a matter of course, so only a third can show anything."""
