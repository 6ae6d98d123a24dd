"""How much of a run MLflow has received. Reading it needs no MLflow."""

from actspan import storage
from actspan.documents import read_document
from actspan.errors import without_credentials
from actspan.schema import Versioned


class Receipt(Versioned):
    uri: str
    run_id: str | None = None
    delivered_steps: dict[str, int]  # by stage
    complete: bool = False


def read_receipt(location: str, uri: str) -> Receipt:
    """Another store has received nothing."""
    blank = Receipt(uri=without_credentials(uri), delivered_steps={})
    stored = read_document(Receipt, location) if storage.exists(location) else blank
    return stored if stored.uri == blank.uri else blank
