"""Enqueues jobs until it is killed, and writes down what `enqueue` answered."""

import random
import sys
import time

from chaos import inside, ledger
from chaos import workload as w

PAUSE = 0.17


def produce(rng, ticket):
    # A long job outlasts a lease, so that a stale copy of it would meet its replacement.
    seconds = rng.uniform(3, 5) if rng.random() < 0.15 else rng.uniform(0, 0.3)
    key = rng.randrange(3)
    producer, number = ticket.rsplit("-", 1)
    uses = [["left"], ["right"], ["left", "right"]][key]
    if rng.random() < 0.1:
        with ledger.submitting([ticket]) as jobs:
            jobs.append(w.debounced.enqueue(producer, int(number)))
        return
    calls = [
        (10, lambda: w.sharing.using(uses=uses).enqueue(ticket, min(seconds, 0.3), uses)),
        (6, lambda: w.ordered.enqueue(ticket, seconds, producer)),
        (4, lambda: w.app.enqueue("ordered", [ticket, min(seconds, 0.3), producer])),
        (22, lambda: w.plain.enqueue(ticket, seconds)),
        (5, lambda: w.plain.using(delay=0.5).enqueue(ticket, 0)),
        (10, lambda: w.awaiting.enqueue(ticket, seconds)),
        (10, lambda: w.threaded.enqueue(ticket, seconds)),
        (2, lambda: w.overrunning.enqueue(ticket)),
        (2, lambda: w.untidy.enqueue(ticket)),
        (8, lambda: w.parent.enqueue(ticket, seconds)),
        (8, lambda: w.awaiting_parent.enqueue(ticket, seconds)),
        (8, lambda: w.placed.using(hosts=w.HOSTS[key]).enqueue(ticket, seconds, w.HOSTS[key])),
        (12, lambda: w.durable.enqueue(ticket, seconds, key == 0)),
        (5, lambda: w.flaky.enqueue(ticket)),
        (1, lambda: w.poison.enqueue(ticket)),
        (10, lambda: w.limited.enqueue(ticket, seconds)),
        (10, lambda: w.single.using(unique=f"key{key}").enqueue(ticket, seconds, key)),
        (10, lambda: w.once.enqueue(ticket, seconds)),
        (12, lambda: w.locked.enqueue(ticket, seconds, bool(key))),
        (12, lambda: w.gathered.enqueue(ticket)),
        (6, lambda: w.staged.enqueue(ticket=ticket, flow=ticket)),
        (6, lambda: w.app.enqueue("family", kwargs={"ticket": ticket})),
        (10, lambda: w.resident.enqueue(ticket=ticket, steps=int(seconds / inside.STEP))),
        (4, lambda: w.resident.enqueue(ticket=ticket, steps=4, fails=True)),
    ]
    if rng.random() < 0.08:
        tickets = [f"{ticket}-{n}" for n in range(40)]
        with ledger.submitting(tickets) as jobs:
            task, more = rng.choice([(w.quick, {}), (w.resident, {"steps": 0})])
            jobs += task.enqueue_many({"ticket": one} | more for one in tickets)
    elif rng.random() < 0.03:
        tickets = [f"{ticket}-{n}{'!' if n == 3 else '.'}" for n in range(10)]
        with ledger.submitting(tickets) as jobs:
            jobs += w.gathered.enqueue_many(tickets)
    else:
        call = rng.choices([call for _, call in calls], [weight for weight, _ in calls])[0]
        with ledger.submitting([ticket]) as jobs:
            jobs.append(call())


def main(name):
    rng = random.Random(name)
    for number in range(sys.maxsize):
        produce(rng, f"{name}-{number}")
        time.sleep(rng.uniform(0, 2 * PAUSE))


if __name__ == "__main__":
    main(sys.argv[1])
