"""Stores checked calls, by way of the running job's node, the caller's connection or our own."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from fusee.api.machinery import enqueue_hooks
from fusee.api.machinery.app_core import AppCore
from fusee.model.calls.new_jobs import Stages, StoredIds, older_jobs
from fusee.store.db.dialects.base import Session
from fusee.store.jobs import barriers
from fusee.store.jobs.stages import insert_stages


class Storing(NamedTuple):
    app: AppCore
    stages: Stages
    connection: Any
    single: bool = False  # One statement writes it all.
    # It does what `insert_stages` would, from a draft that was made once for many calls.
    insert: Callable[[Session], StoredIds] | None = None

    def run(self) -> StoredIds:
        if not enqueue_hooks.are_needed(self.app.registry):
            return self._store()
        with enqueue_hooks.applied(self.app.registry, self.stages) as hooked:
            return hooked.stored_as(self._replace(stages=hooked.stages, insert=None)._store())

    async def run_async(self) -> StoredIds:
        if not enqueue_hooks.are_needed(self.app.registry):
            return await self._store_async()
        with enqueue_hooks.applied(self.app.registry, self.stages) as hooked:
            changed = self._replace(stages=hooked.stages, insert=None)
            return hooked.stored_as(await changed._store_async())

    def _store(self) -> StoredIds:
        app = self.app
        if self.connection is None and app.registry.requester:
            from fusee.api.machinery import through_node

            if stored := through_node.enqueue(app, self.stages):
                return stored
        return app.store.add(self._work(), single=self.single, connection=self.connection)

    async def _store_async(self) -> StoredIds:
        app = self.app
        if self.connection is None and app.registry.requester:
            from fusee.api.machinery import through_node

            if stored := await through_node.enqueue_async(app, self.stages):
                return stored
        work = self._work()
        return await app.store.add_async(work, single=self.single, connection=self.connection)

    def _work(self) -> Callable[[Session], StoredIds]:
        return self.insert or partial(_insert, self.app.name, self.stages)


def _insert(app: str, stages: Stages, db: Session) -> StoredIds:
    stored = insert_stages(db, app, stages)
    if older := older_jobs(stages):
        barriers.look_up(db, app, older)
    return stored
