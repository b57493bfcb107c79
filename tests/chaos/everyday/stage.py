"""The shop's nodes, and what people have done to them, as the checker needs to know it."""

import pickle
import shlex
from collections import namedtuple

import fusee
from chaos import clock, ledger, records
from chaos.everyday import bodies, catalogue, releases
from chaos.stage import Node, Stage
from fusee.cli.main import main as fusee_command

Finished = namedtuple(
    "Finished",
    "id task state end_reason replaced_by attempt created schedule parent error args finished",
)
Unfinished = namedtuple(
    "Unfinished", "id task state wait_reason attempt due queue hosts schedule parent error args"
)


class ShopStage(Stage):
    workload = "chaos.everyday.shop"

    def start_actors(self):
        clock.follow()
        self.entries = releases.entries_of(self.seed)
        (self.folder / "catalogue.txt").write_text("\n".join(map(str, self.entries.values())))
        for entry in self.of_role("poll"):
            bodies.inbox(entry.name).mkdir()
        self.apps = [releases.build(self.entries.values(), n) for n in range(catalogue.RELEASES)]
        self.app = self.apps[-1][0]
        self.stranger = fusee.App()  # a producer that has none of the tasks
        self.paused, self.in_maintenance, self.closed = set(), set(), set()
        self.releases = {}  # by node: the one that it has loaded
        self.archive = {}  # each job's last ending, which the store prunes in time
        self.stopped = {}  # nodes by name
        self.hosts = {name: name for name in catalogue.LABELS}  # by node: its host's name now
        self.deploy(0)
        self.start_node("node1")
        self.start_node("node2")

    def new_proxy(self):
        return None

    def of_role(self, *roles):
        return [entry for entry in self.entries.values() if entry.role in roles]

    def deploy(self, release):
        self.release = release
        new = self.folder / "deploying"
        new.write_bytes(pickle.dumps((list(self.entries.values()), release)))
        new.replace(self.folder / "deployed")

    def import_commands(self, release):
        file = self.folder / "commands.toml"
        file.write_text(releases.stored_commands(self.entries.values(), release))
        assert self.fusee("import", file, "--any-host"), "the commands were not imported"

    def start_node(self, name):
        if node := self.stopped.pop(name, None):
            node._env["FUSEE_HOST"] = self.hosts[name]
            node.start()
        else:
            node = Node(self, name)
        self.nodes.append(node)
        self.releases[name] = self.release
        return node

    def fusee(self, *words):
        """Runs a command as an operator would, and returns whether it succeeded."""
        words = list(map(str, words))
        ledger.write("command", shlex.join(words))
        return fusee_command(["--db", self.url, *words]) == 0

    def select(self, row, table, condition="1 = 1"):
        statement = f"SELECT {', '.join(row._fields)} FROM {table} WHERE {condition} ORDER BY id"
        found = [row(*values) for values in records.query(self.url, statement)]
        named = [name for name in ("task", "hosts") if name in row._fields]
        return [
            job._replace(**{name: catalogue.usual_name(getattr(job, name)) for name in named})
            for job in found
        ]

    def unfinished(self):
        return self.select(Unfinished, "fusee_job")

    def finished(self, condition="1 = 1"):
        return self.select(Finished, "fusee_history", condition)

    def update_archive(self):
        self.archive |= {job.id: job for job in self.finished()}

    def newest_job(self):
        found = (f"SELECT max(id) FROM {table}" for table in ("fusee_job", "fusee_history"))
        return max(records.query(self.url, statement)[0][0] or 0 for statement in found)

    def save_evidence(self):
        super().save_evidence()
        self.update_archive()
        rows = [*self.unfinished(), *self.archive.values()]
        (self.folder / "jobs.txt").write_text("".join(f"{row}\n" for row in rows))
