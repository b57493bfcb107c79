"""One measurement of one system, in a process, a folder and a database of its own."""

import contextlib
import importlib
import inspect
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Trial:
    system: str  # a module in systems/, whose first word is the name shown
    measure: str  # module.function in measures/
    settings: str

    @property
    def name(self):
        return self.system.partition("_")[0]

    def run(self, scale):
        """The figures, or {"error": why}."""
        settings = json.loads(self.settings)
        if "n" in settings:
            settings["n"] = max(2, round(settings["n"] * scale))
        with tempfile.TemporaryDirectory() as folder, _store(settings, folder) as url:
            environment = os.environ | _slow_disk(settings, folder)
            environment |= {
                "BENCH_SETTINGS": json.dumps(settings | {"url": url, "folder": folder}),
                "PYTHONPATH": os.pathsep.join(map(str, [HERE.parent, HERE.parent / "tests"])),
                "FUSEE_LOCK_DIR": folder,
                "FUSEE_STATE_DIR": folder,
            }
            command = [sys.executable, "-m", "bench.trial", self.system, self.measure]
            done = subprocess.run(
                command, env=environment, cwd=folder, capture_output=True, text=True
            )
            if done.returncode == 0:
                return json.loads(done.stdout.splitlines()[-1])
            log = Path(folder, "workers.log")
            said = log.read_text(errors="replace")[-1500:] if log.exists() else ""
            return {"error": f"{done.stderr[-1500:]}{said}"}


def trial(system, measure, **settings):
    return Trial(system, measure, json.dumps(settings, sort_keys=True))


@contextlib.contextmanager
def _store(settings, folder):
    if "store" not in settings:
        yield f"{folder}/store.db"
        return
    if settings["store"] == "redis":
        from bench import redis_server

        with redis_server.running(folder) as url:
            yield url
        return
    from support.proxy import Proxy
    from support.servers import shared

    server = shared(settings["store"], durable=True)
    url, settings["server_pid"] = server.new_database(), server.process.pid
    with Proxy(delay=settings.get("away_ms", 0) / 1000) as proxy:
        yield proxy.url_for(url) if proxy.delay else url
    server.drop_database(url)


def _slow_disk(settings, folder):
    if "sync_ms" not in settings:
        return {}
    library, delay = f"{folder}/slow_sync.so", f"-DDELAY_US={settings['sync_ms'] * 1000}"
    subprocess.run(
        ["cc", "-shared", "-fPIC", delay, "-o", library, HERE / "slow_sync.c"], check=True
    )
    return {"LD_PRELOAD": library}


def main(system_name, measure_name):
    from bench.probe import SETTINGS

    module, function = measure_name.split(".")
    measure = getattr(importlib.import_module(f"bench.measures.{module}"), function)
    system = None  # a bare name is only a label, for a measure that starts its own programs
    if "_" in system_name:
        system = importlib.import_module(f"bench.systems.{system_name}")
    if hasattr(system, "setup"):
        system.setup()
    wanted = inspect.signature(measure).parameters
    figures = measure(system, **{key: SETTINGS[key] for key in wanted if key in SETTINGS})
    print(json.dumps(figures | {"durability": getattr(system, "DURABILITY", None)}), flush=True)
    os._exit(0)  # some peers leave threads that never end


if __name__ == "__main__":
    main(*sys.argv[1:])
