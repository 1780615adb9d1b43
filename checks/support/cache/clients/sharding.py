"""Three caches as one: sharded by django-redis, and by twemproxy. Arguments: the proxy's port, then the caches'."""

import sys

import django.conf
import redis

proxy_port, *ports = map(int, sys.argv[1:])
shards = [redis.Redis("127.0.0.1", port) for port in ports]
values = {f"key:{number}": number for number in range(3000)}


def assert_spread_and_clear() -> None:
    sizes = [shard.dbsize() for shard in shards]
    assert sum(sizes) == len(values) and min(sizes) > len(values) / 6, sizes
    for shard in shards:
        shard.flushall()


django.conf.settings.configure(
    CACHES={
        "default": {
            "BACKEND": "django_redis.cache.RedisCache",
            "LOCATION": [f"redis://127.0.0.1:{port}" for port in ports],
            "OPTIONS": {"CLIENT_CLASS": "django_redis.client.ShardClient"},
        }
    }
)
from django.core.cache import cache  # It reads the settings as it is imported.

cache.set_many(values)
assert cache.get_many(values) == values
assert cache.incr("key:7") == 8
assert_spread_and_clear()

# twemproxy closes the connection on commands that it does not know, such as HELLO and CLIENT SETINFO.
proxy = redis.Redis("127.0.0.1", proxy_port, protocol=2, driver_info=None)
proxy.mset(values)
assert [int(value) for value in proxy.mget(values)] == list(values.values())
assert proxy.eval("return redis.call('incr', KEYS[1])", 1, "key:7") == 8
assert_spread_and_clear()
