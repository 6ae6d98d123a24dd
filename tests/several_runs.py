"""Trains several runs in one launch of the ranks, since starting them is most of a small run's time."""

import json

import actspan
from actspan.distributed.launch import run_rank

if __name__ == "__main__":
    run_rank(lambda jobs: [actspan.train(**job) for job in json.loads(jobs)])
