"""What the launching process tells each rank."""

from actspan.schema import Strict
from actspan.workflows.recipe import Keys, Recipe, SupervisedRecipe, build_recipe


class Job(Strict):
    data: str
    out: str
    requested: Keys  # as the user gave them
    resolved: Keys  # with every key settled
    fingerprint: str  # of the data, and of any proposals or model that the run starts from
    tracking_uri: str

    @property
    def recipe(self) -> Recipe:
        return build_recipe(self.resolved)


def supervision_of(recipe: Recipe) -> str:
    """The column of the index that a recipe learns from."""
    return "segments" if isinstance(recipe, SupervisedRecipe) else "labels"
