"""The PHP application of a trial: the Laravel example, with the benchmark's own job."""

import json
import shutil
import subprocess
from importlib import resources
from pathlib import Path

from bench.probe import FOLDER

HERE = Path(__file__).parent
ARTISAN = ["php", "artisan.php"]


def install():
    shutil.copytree(HERE.parents[1] / "examples/laravel", FOLDER, dirs_exist_ok=True)
    shutil.copy(resources.files("fusee") / "contrib/php/fusee.php", FOLDER)
    shutil.copy(HERE / "Mark.php", Path(FOLDER, "app/Jobs"))
    for script in "artisan.php", "bare.php":
        shutil.copy(HERE / script, FOLDER)


def dispatch(jobs):
    subprocess.run([*ARTISAN, "fill"], input=json.dumps(jobs), text=True, check=True)
