"""What a replay of a log asks, and what it finds."""

from dataclasses import dataclass, field

from upwell.base.arrays import Array, Items, Mask
from upwell.errors import UpwellError
from upwell.schema.queries import MAX_LIST_LENGTH


@dataclass(frozen=True)
class Plan:
    k: int = 10
    start: float = 0.85  # the share of the log that is learned before the first question
    end: float = 1.0  # the share after which the log is ignored
    questions: int = 5000  # at most; events are sampled evenly
    refresh_every: float = 0.03  # the share of the log between two runs of the worker
    strategies: tuple[str, ...] = ()  # all of them if empty

    def __post_init__(self) -> None:
        if self.k < 1 or self.questions < 1:
            raise UpwellError("k and questions must be at least 1")
        if self.k > MAX_LIST_LENGTH:
            raise UpwellError(f"k must be at most {MAX_LIST_LENGTH:,}, as a served list is")
        if not 0 <= self.start < self.end <= 1:
            raise UpwellError("start and end are shares of the log, with 0 <= start < end <= 1")
        if not 0 < self.refresh_every <= 1:
            raise UpwellError("refresh_every is a share of the log, above 0 and at most 1")


@dataclass(frozen=True)
class Outcomes:
    """A question is the moment before a user's first act on an item, if that act is a liking."""

    item_names: list[str]  # by dense id: those declared, then the others as they first appear
    # The whole log in replay order, without duplicates. One value an event:
    users: Items
    items: Items
    times: Array  # epoch milliseconds
    weights: Array  # what the event says by itself: negative for a dislike, 0 for an impression
    # One value a question:
    questions: Array  # ascending indices into the log; the answer is `items[question]`
    history_lengths: Array  # how many items the user had acted on
    lists: dict[str, Items]  # by strategy, (questions, k), padded with -1; "auto" is the default
    branches: list[str]  # the `strategy` that the default's reply named
    refreshes: list[int]  # the indices before which the worker ran
    sheep: Mask | None = None  # by question: collaborative signals fit the user badly
    misses: dict[str, Array] = field(default_factory=dict)  # by rating model: predicted less given
    # The methods that knew nothing of any user asked, and so only repeated `trending`.
    left_out: list[str] = field(default_factory=list)
