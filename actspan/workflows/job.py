"""What the launching process tells each rank."""

from pydantic import Field

from actspan.schema import Strict
from actspan.workflows.recipe import Keys, Recipe, SupervisedRecipe, build_recipe


class Job(Strict):
    data: str
    out: str
    requested: Keys  # as the user gave them
    resolved: Keys  # with every key settled
    fingerprint: str  # of the data, and of any proposals or model that the run starts from
    tracking_uri: str | None  # None: whoever started the job tracks it
    last_stage: str | None = None  # an earlier stage to stop after
    review_shares: list[float] = Field([])  # of the last stage's steps: where a search may stop it

    @property
    def recipe(self) -> Recipe:
        return build_recipe(self.resolved)


def supervision_of(recipe: Recipe) -> str:
    """The column of the index that a recipe learns from."""
    return "segments" if isinstance(recipe, SupervisedRecipe) else "labels"
