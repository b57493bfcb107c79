"""`@app.batch`: items start together, once their batch is full or its oldest has waited enough.

An item is enqueued ready, like any job, so a backlog is drained without further moves. When a claim
meets one, it looks up the others of that key. If they are too few and too young, they are put off
until their batch ends, and the item that fills it takes them along sooner.

The rules before this one judge each item. Those after it see only the leaders, so a limit or a rate
counts calls of the function.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, takewhile

from fusee.model import limits
from fusee.model.jobs.batches import FOLLOWS, Batching, batch_id
from fusee.model.jobs.lanes import Lane
from fusee.model.jobs.outcome import Claim
from fusee.model.states import WaitReason
from fusee.store.jobs import transitions
from fusee.store.jobs.batch_items import Filling, Items, Key
from fusee.store.jobs.change import BATCH, Change
from fusee.store.jobs.hooks import Hooks, Job
from fusee.store.jobs.rules.base import Rule
from fusee.store.todo import Todo, TodoKind
from fusee.timing.moments import SECOND

_FEW_KEYS = 32  # With at most this many keys, each gets a query of its own.
_NOT_FILLING = Filling(0, 0, 1 << 62)

Groups = dict[Key, list[Claim]]


class Batches(Rule):
    def may_start(self, lane: Lane, claims: list[Claim]) -> list[Claim]:
        known = self.change.catalog.known
        tasks = {
            task: batch for task in {one.task for one in claims} if (batch := known[task].batch)
        }
        if not tasks:
            return claims
        allowed = [claim for claim in claims if claim.task not in tasks]
        earlier_rules = list(takewhile(lambda rule: rule is not self, self.change.rules))
        for task, batching in tasks.items():
            groups: Groups = defaultdict(list)
            for claim in claims:
                if claim.task == task:
                    groups[claim.limit_key].append(claim)
            keyless: Groups = {None: groups.pop(None)} if None in groups else {}
            for some in keyless, groups:
                if some:
                    forming = _Forming(self.change, lane, task, batching, earlier_rules)
                    allowed += forming.leaders(some)
        return allowed

    def on_claim(self, claims: Sequence[Claim]) -> None:
        """A follower holds no place at a gate, and waits for its time no longer."""
        now = self.change.now
        followers = [one for claim in claims if claim.followers for one in claim.followers]
        pulled = [one for one in followers if one.gate is not None or one.due > now]
        gates = {one.gate for one in pulled if one.gate is not None}
        for one in pulled:
            one.gate, one.due = None, min(one.due, now)
        self.db.update(
            "fusee_job", ["id", "gate", "due"], [(one.id, None, one.due) for one in pulled]
        )
        for rule in self.change.rules if gates else ():
            rule.on_todos([Todo(TodoKind.OPEN_GATE, gate) for gate in gates])
        known, groups = self.change.catalog.known, self.change.by_terms(claims)
        using = [claim for terms, own in groups if terms.resources for claim in own]
        if items := [claim for claim in using if known[claim.task].batch]:
            self._leave_resources_to_leaders(items)

    def _leave_resources_to_leaders(self, items: Sequence[Claim]) -> None:
        followers = [one for item in items for one in item.followers or ()]
        marks = dict.fromkeys(item.id for item in items) | {one.id: FOLLOWS for one in followers}
        self.db.update("fusee_job", ["id", "batch_ends"], list(marks.items()))
        for rule in self.change.rules:
            if rule.counts_calls:
                rule.on_leave(followers)

    def on_revive(self, jobs: Sequence[Job]) -> None:
        change = self.change
        specs = {task: change.catalog.task(self.db, task) for task in {job.task for job in jobs}}
        rows = [
            (job.id, batch_id(change.app, job.task))
            for job in jobs
            if (spec := specs[job.task]) and spec.batch
        ]
        self.db.update("fusee_job", ["id", "batch"], rows)


class _Forming:
    """Makes batches for the items of one task that a claim has found at the front of a lane."""

    def __init__(
        self, change: Change, lane: Lane, task: str, batching: Batching, rules: list[Hooks]
    ) -> None:
        self._change = change
        self._lane = lane
        self._task = task
        self._batching = batching
        self._rules = rules
        self._items = Items(change.db, change.app, lane, task)
        self._wait = 0 if change.is_draining else int(batching.wait * SECOND)
        self._followers_only: set[int] = set()  # they are not ready, and so cannot lead
        self._cut_short: set[Key] = set()  # these keys have more ready items than were read

    def leaders(self, front: Groups) -> list[Claim]:
        in_front = {claim.id for claims in front.values() for claim in claims}
        groups = self._with_further_items(front, in_front)
        filling = self._items.filling(list(groups)) if groups else {}
        leaders: list[Claim] = []
        young: Groups = {}
        oldest_ripe = self._change.now - self._wait
        for key, items in groups.items():
            if len(items) == 1 and items[0].due <= oldest_ripe and key not in filling:
                leaders.append(items[0])  # With very many keys, this is nearly every one.
                continue
            leaders += self._of_suspects([item for item in items if item.suspect])
            if items := [item for item in items if not item.suspect]:
                if self._may_go(items, filling.get(key, _NOT_FILLING)):
                    leaders += self._of_key(key, items, key in filling)
                else:
                    young[key] = items
        waited = self._items.have_waited([item.id for items in young.values() for item in items])
        for key in [key for key, items in young.items() if any(i.id in waited for i in items)]:
            leaders += self._of_key(key, young.pop(key), key in filling)
        in_front.difference_update(self._put_off(young, filling))
        in_front.difference_update([one.id for lead in leaders for one in lead.with_followers()])
        self._change.passed_over += len(in_front)
        return leaders

    # Finding the items.

    def _with_further_items(self, front: Groups, in_front: set[int]) -> Groups:
        """For the first keys, as many as fit in a turn."""
        further = self._further_ready(front, in_front)
        terms = self._change.catalog.terms(self._change.db, self._task, None)
        reasons = [WaitReason.RESOURCE] if terms.resources else []
        for reason in [*reasons, WaitReason.GATE] if terms.gate else reasons:
            for key, claims in further.items():
                if (missing := self._batching.size - len(front[key]) - len(claims)) > 0:
                    claims += self._lock_waiting(reason, key, missing)
        if not any(further.values()):
            return {key: front[key] for key in further}
        groups: Groups = defaultdict(list)
        for claim in self._judged([one for key in further for one in front[key] + further[key]]):
            groups[claim.limit_key].append(claim)
        return {key: items for key, items in groups.items() if self._can_lead(items[0])}

    def _further_ready(self, front: Groups, in_front: set[int]) -> Groups:
        keys, size = list(front), self._batching.size
        is_worth_a_look = len(keys) > 1
        while is_worth_a_look:  # If the keys have few items between them, one query finds all.
            limit = BATCH + len(in_front)
            found = self._items.ids(None, keys, limit)
            if len(found) < limit:
                further: Groups = {key: [] for key in keys}
                for claim in self._items.lock_ready([i for i, _ in found if i not in in_front]):
                    further[claim.limit_key].append(claim)
                return further
            likely_to_fit = len({key for _, key in found})
            keys = keys[: max(_FEW_KEYS, min(likely_to_fit, len(keys) // 2))]
            is_worth_a_look = len(keys) > _FEW_KEYS
        further, room = {}, BATCH
        for key in keys:
            if room <= 0:
                break
            # Each item in the front stands for one call that the node has room for.
            limit = size * min(len(front[key]), max(1, room // size))
            claims = self._items.lock_first(None, key, limit)
            further[key] = [claim for claim in claims if claim.id not in in_front]
            room -= len(claims)
            if len(claims) == limit:
                self._cut_short.add(key)
        return further

    def _lock_waiting(self, reason: WaitReason, key: Key, limit: int) -> list[Claim]:
        claims = self._items.lock_first(reason, key, limit)
        self._followers_only.update(claim.id for claim in claims)
        return claims

    def _can_lead(self, claim: Claim) -> bool:
        return claim.id not in self._followers_only

    def _lacks_keys(self, claim: Claim) -> bool:
        terms = self._change.catalog.terms(self._change.db, claim.task, claim.options)
        return terms.lacks_keys(claim.limit_key, claim.unique_key)

    def _judged(self, claims: list[Claim]) -> list[Claim]:
        """Those of the front are judged again, since a rule may weigh them against the others."""
        claims = [claim for claim in claims if not (claim.options and self._lacks_keys(claim))]
        for rule in self._rules:
            claims = rule.may_start(self._lane, claims)
        return claims

    # Making batches of them.

    def _may_go(self, items: list[Claim], filling: Filling) -> bool:
        now = self._change.now
        return (
            len(items) + filling.items >= self._batching.size
            or not self._wait
            or filling.ends <= now
            or any(item.due + self._wait <= now or item.by_hand for item in items)
            or sum(item.size for item in items) + filling.size >= limits.BATCH_BYTES
        )

    def _of_key(self, key: Key, items: list[Claim], is_filling: bool) -> Iterator[Claim]:
        size = self._batching.size
        if is_filling:
            earlier = self._lock_waiting(WaitReason.BATCH, key, size - 1)
            allowed = {claim.id for claim in self._judged(earlier + items)}
            items = [one for one in (items[0], *earlier, *items[1:]) if one.id in allowed]
        batches = list(_split(items, size))
        has_rest = len(batches) > 1 and len(batches[-1]) < size
        if has_rest and (key in self._cut_short or not self._may_go(batches[-1], _NOT_FILLING)):
            batches.pop()
        return self._led(batches)

    def _of_suspects(self, suspects: list[Claim]) -> Iterator[Claim]:
        by_size = defaultdict(list)
        for claim in suspects:
            by_size[self._batching.size_after(claim.suspect)].append(claim)
        for size, claims in by_size.items():
            yield from self._led(list(_split(claims, size)))

    def _led(self, batches: list[list[Claim]]) -> Iterator[Claim]:
        for leader, *followers in batches:
            if self._can_lead(leader):
                leader.followers = followers or None
                for deadline in [one.start_by for one in followers if one.start_by]:
                    leader.must_start_by(deadline)
                yield leader

    def _put_off(self, young: Groups, filling: dict[Key, Filling]) -> list[int]:
        """Returns the ids of those that now wait for their batch to end."""
        change, size = self._change, self._batching.size
        ready: dict[Key, int] = {}
        if young and change.db.dialect.is_server:  # Another node may hold the rest of a full batch.
            ready = self._items.count(None, list(young), BATCH + size)
        ends_of: dict[int, int] = {}
        waiting: list[Claim] = []
        for key, items in young.items():
            earlier = filling.get(key, _NOT_FILLING)
            if ready.get(key, 0) + earlier.items < size:
                ends = min(
                    earlier.ends, min(change.now, *(item.due for item in items)) + self._wait
                )
                ends_of |= dict.fromkeys((item.id for item in items), ends)
                waiting += items
        transitions.wait_for_batch(change, waiting, ends_of, batch_id(change.app, self._task))
        return list(ends_of)


def _split(items: list[Claim], size: int) -> Iterator[list[Claim]]:
    start = 0
    while start < len(items):
        batch = items[start : start + size]
        if sum([item.size for item in batch]) > limits.BATCH_BYTES:
            totals = accumulate(item.size for item in batch)
            batch = batch[: sum(total <= limits.BATCH_BYTES for total in totals)]
        yield batch
        start += len(batch)
