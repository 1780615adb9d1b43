"""RQ, against the cache at the port given as the argument."""

import math
import operator
import sys
from datetime import timedelta

from redis import Redis
from rq import Queue, Retry, Worker
from rq.job import JobStatus


def main() -> None:
    queue = Queue(connection=Redis(host="127.0.0.1", port=int(sys.argv[1])))
    squares = [queue.enqueue(operator.mul, number, number) for number in range(20)]
    dependent = queue.enqueue(math.factorial, 5, depends_on=squares)
    failing = queue.enqueue(math.sqrt, -1, retry=Retry(max=2))
    scheduled = queue.enqueue_in(timedelta(seconds=-1), abs, -3)
    Worker([queue], connection=queue.connection).work(burst=True, with_scheduler=True, logging_level="CRITICAL")

    assert [job.return_value() for job in squares] == [number * number for number in range(20)]
    assert (dependent.return_value(), scheduled.return_value()) == (120, 3)
    assert failing.get_status() == JobStatus.FAILED and "ValueError" in failing.latest_result().exc_string
    assert (queue.finished_job_registry.count, queue.failed_job_registry.count, queue.started_job_registry.count) == (22, 1, 0)
    print("RQ passed")


if __name__ == "__main__":
    main()
