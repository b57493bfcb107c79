"""What every rule starts from."""

from collections.abc import Collection

from fusee.model.jobs.outcome import Claim
from fusee.store.jobs.change import Change
from fusee.store.jobs.hooks import Hooks


class Rule(Hooks):
    def __init__(self, change: Change) -> None:
        self.change = change
        self.db = change.db


def without(claims: list[Claim], ids: Collection[int]) -> list[Claim]:
    return [claim for claim in claims if claim.id not in ids] if ids else claims
