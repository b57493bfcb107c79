"""The app that the nodes serve: the release that was deployed last."""

import os
import pickle
from pathlib import Path

from chaos import clock, inside, ledger
from chaos.everyday import catalogue, releases

LEASE = 15

clock.follow()
_deployed = Path(os.environ[ledger.PATH]).with_name("deployed")
app, _ = releases.build(*pickle.loads(_deployed.read_bytes()))


def serve():
    labels = catalogue.LABELS[os.environ["CHAOS_NODE"]]
    if os.environ["FUSEE_HOST"] == "node3":  # A retirement forgets its other name, but not jobs.
        labels = [*labels, catalogue.OTHER_HOST]
    keep = {"keep_done": "7d", "keep_failed": "60d"}
    options = {"workers": 3, "labels": labels, "allow_stored_commands": True}
    inside.serve(app, __name__, catalogue.QUEUES, **options, **keep)
