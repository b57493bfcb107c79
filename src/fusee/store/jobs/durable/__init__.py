"""What durable functions store: steps, waits, signals and children.

A wait takes two transactions. The job's request *opens* it, as a step that is WAITING. If it cannot
end at once the function unwinds, and its outcome *suspends* the job. From then on the job is only
rows, until something has it *reviewed*: a signal, a timeout, or the end of a child. The review ends
each wait that can end, stores its result, and releases the job.

A review holds the job's row lock and looks at how things stand, so it may be repeated, and of a
signal, a timeout and a cancel that race, one comes first. Nothing is missed either: the transaction
that suspends a job reviews it too, and by then its listeners and its children are committed. So
whoever makes a change either finds those, or has committed before that review looks.
"""
