"""One module for each system under test, at the best settings found for it.

A queue gives `enqueue(jobs)`, which makes one call for each job, `enqueue_many(jobs)`,
`unfinished(limit)` and a blocking `work()`. `setup()` runs first in the producer, if it is there.
"""
