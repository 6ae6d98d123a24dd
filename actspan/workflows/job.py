"""What the launching process tells each rank."""

from actspan.schema import Strict
from actspan.workflows.recipe import Keys, Recipe


class Job(Strict):
    data: str
    out: str
    requested: Keys  # as the user gave them
    recipe: Recipe  # with every key settled
    tracking_uri: str
