import json
import os
from pathlib import Path

BASE_DIR = Path(__file__).parents[1]
SECRET_KEY = "for tests"
ALLOWED_HOSTS = ["testserver"]
TIME_ZONE = "America/Chicago"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
ROOT_URLCONF = "mysite.urls"
INSTALLED_APPS = ["fusee.contrib.django", "shop"]
TASKS = {"default": {"BACKEND": "fusee.contrib.django.Backend", "QUEUES": ["default", "mail"]}}

globals().update(json.loads(os.environ["SITE_SETTINGS"]))  # DATABASES, at least

if "mysql" in os.environ["SITE_SETTINGS"]:
    import pymysql

    pymysql.install_as_MySQLdb()
