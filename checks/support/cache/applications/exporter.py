"""Compares what prometheus-redis-exporter says with what has been done. The arguments are the cache's port and its own."""

import http.client
import sys

from resp import Connection

PRESENT = [
    "redis_memory_used_bytes", "redis_memory_used_rss_bytes", "redis_uptime_in_seconds", "redis_connected_clients",
    "redis_commands_processed_total", "redis_net_input_bytes_total", "redis_net_output_bytes_total",
    "redis_mem_fragmentation_ratio", 'redis_latency_percentiles_usec{cmd="get",quantile="99"}',
]


def scrape(port: int) -> dict[str, float]:
    exporter = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    exporter.request("GET", "/metrics")
    samples = (line.rpartition(" ") for line in exporter.getresponse().read().decode().splitlines() if line[0] != "#")
    return {name: float(value) for name, _, value in samples}


def main() -> None:
    cache_port, exporter_port = map(int, sys.argv[1:])
    with Connection(cache_port) as cache:
        cache.pipeline(line.split() for line in [
            "flushall", "config resetstat", "set lasting 1 ex 1000", "rpush exported a b c", "xadd events * a 1",
            "xgroup create events readers 0", "xreadgroup group readers one streams events >", "get lasting", "get absent",
            "incr exported",
        ])
    metrics = scrape(exporter_port)
    expected = {
        "redis_up": 1, 'redis_exporter_last_scrape_error{err=""}': 0, "redis_memory_max_bytes": 100 << 20,
        'redis_db_keys{db="db0"}': 3, 'redis_db_keys_expiring{db="db0"}': 1, 'redis_commands_total{cmd="get"}': 2,
        "redis_keyspace_misses_total": 1, 'redis_errors_total{err="WRONGTYPE"}': 1, "redis_evicted_keys_total": 0,
        'redis_key_size{db="db0",key="exported"}': 3, 'redis_stream_length{db="db0",stream="events"}': 1,
        'redis_stream_group_messages_pending{db="db0",group="readers",stream="events"}': 1,
    }
    wrong = {name: metrics.get(name) for name, value in expected.items() if metrics.get(name) != value}
    missing = [name for name in PRESENT if not metrics.get(name, 0) > 0]
    assert not wrong and not missing, (wrong, missing)
    print(f"the exporter passed, with {len(metrics)} samples")


if __name__ == "__main__":
    main()
