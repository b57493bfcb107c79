"""Laravel's `queue:work` on Redis, through phpredis. A trial's `copies` are its workers."""

import os

import redis

from bench import php
from bench.probe import URL

DURABILITY = "Redis in memory, with no snapshot or log; no history"
setup, enqueue_many = php.install, php.dispatch
_client = redis.Redis.from_url(URL)


def unfinished(limit):
    return _client.llen("queues:default") + _client.zcard("queues:default:reserved")


def work():
    os.execvp(php.ARTISAN[0], [*php.ARTISAN, "queue:work", "--quiet", "--sleep=0"])
