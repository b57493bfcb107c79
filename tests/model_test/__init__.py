"""The model test: random histories through the real store, judged by a plain reference.

program.py     the played app: its tasks, its two releases, and the options that calls may give
reference.py   what should be true, from the manual's promises alone
invariants.py  holds each transaction, and the store at rest, against the reference
driver.py      does one thing to the store and to the reference; it plays the nodes
machine.py     lets Hypothesis choose what happens next
durable.py     a search of its own, in which real functions take steps, wait and are killed
pipelines.py   one for pipelines, and commands.py for loops and polls; both are built on cluster.py

To add an option, give it values in program.py, and say in reference.py what it promises: as a
start rule, a true reason to wait, or a true reason to end.
"""
