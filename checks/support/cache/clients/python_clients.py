"""redis-py and django-redis, with their default options, against the cache at the port given as the argument."""

import sys
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar

import django.conf
import redis

PORT = int(sys.argv.pop())
django.conf.settings.configure(
    CACHES={"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": f"redis://127.0.0.1:{PORT}/1"}}
)
from django.core.cache import cache  # It reads the settings as it is imported.


class RedisPy(unittest.TestCase):
    options: ClassVar[dict[str, int]] = {}

    def setUp(self) -> None:
        self.client = redis.Redis("127.0.0.1", PORT, decode_responses=True, **self.options)
        self.addCleanup(self.client.close)
        self.client.flushall()

    def test_each_type_reads_back(self) -> None:
        pipeline = self.client.pipeline()
        pipeline.set("s", "é", ex=100).hset("h", mapping={"f": 1}).zadd("z", {"m": 1.5}).sadd("t", "a").rpush("l", 1, 2)
        pipeline.get("s").hgetall("h").zscore("z", "m").smembers("t").lrange("l", 0, -1)
        self.assertEqual(pipeline.execute()[5:], ["é", {"f": "1"}, 1.5, {"a"}, ["1", "2"]])
        self.assertEqual(sorted(self.client.scan_iter(count=1)), list("hlstz"))

    def test_introspection_parses(self) -> None:
        self.assertEqual(self.client.info()["redis_version"], "7.2.0")
        self.assertEqual(self.client.client_info()["db"], 0)
        self.assertEqual(self.client.command()["get"]["arity"], 2)
        self.assertEqual(self.client.config_get("maxmemory"), {"maxmemory": "0"})

    def test_a_watched_key_that_changes_is_an_error(self) -> None:
        with self.client.pipeline() as pipeline, self.assertRaises(redis.WatchError):
            pipeline.watch("k")
            self.client.set("k", 1)
            pipeline.multi()
            pipeline.get("k").execute()

    def test_the_lock_excludes(self) -> None:
        def add_one(_: int) -> None:
            with self.client.lock("lock", timeout=10, sleep=0.001) as lock:
                lock.extend(5)
                self.client.set("n", int(self.client.get("n") or 0) + 1)

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(add_one, range(200)))
        self.assertEqual(self.client.get("n"), "200")

    def test_a_script_is_loaded_again_after_a_flush(self) -> None:
        script = self.client.register_script("return ARGV[1]")
        self.client.script_flush()
        self.assertEqual(script(args=["a"]), "a")

    def test_messages_and_blocking_pops_arrive(self) -> None:
        with self.client.pubsub() as subscriber:
            subscriber.psubscribe("news.*")
            self.assertEqual(subscriber.get_message(timeout=10)["type"], "psubscribe")
            self.client.publish("news.a", "hello")
            self.assertEqual(subscriber.get_message(timeout=10)["data"], "hello")
        threading.Timer(0.05, self.client.rpush, ["queue", "job"]).start()
        self.assertEqual(list(self.client.blpop("queue", 10)), ["queue", "job"])


class RedisPyOnResp2(RedisPy):
    options: ClassVar[dict[str, int]] = {"protocol": 2}


class RedisPyOnResp3(RedisPy):
    options: ClassVar[dict[str, int]] = {"protocol": 3}


class DjangoRedis(unittest.TestCase):
    def test_objects_expire_and_are_deleted_by_pattern(self) -> None:
        cache.set_many({"user:1": {"name": "a"}, "user:2": [1]}, timeout=100)
        self.assertEqual(cache.get("user:1"), {"name": "a"})
        self.assertIn(cache.ttl("user:2"), range(90, 101))
        self.assertEqual(cache.delete_pattern("user:*"), 2)

    def test_concurrent_increments_are_all_counted(self) -> None:
        cache.set("n", 0)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda _: cache.incr("n"), range(1000)))
        self.assertEqual(cache.get("n"), 1000)

    def test_the_lock_is_held_once(self) -> None:
        with cache.lock("lock"):
            self.assertFalse(cache.lock("lock").acquire(blocking=False))


unittest.main()
