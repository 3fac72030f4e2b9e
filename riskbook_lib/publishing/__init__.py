"""What a chapter calls to show its results. See book/manual/writing-a-chapter.md."""

from riskbook_lib.publishing._claims import claim
from riskbook_lib.publishing._estimates import (
    band,
    dots,
    margin_of_error,
    mean_with_error,
    mostly_trusted,
    plus_minus,
    variance_interval,
)
from riskbook_lib.publishing._examples import teacher_data, teacher_labels, training_set
from riskbook_lib.publishing._figures import explore, show
from riskbook_lib.publishing._long_runs import LongRuns
from riskbook_lib.publishing._parameters import check_parameters
from riskbook_lib.publishing._results import stored_provenance, stored_result
from riskbook_lib.publishing._text import say, table

__all__ = [
    "LongRuns",
    "band",
    "check_parameters",
    "claim",
    "dots",
    "explore",
    "margin_of_error",
    "mean_with_error",
    "mostly_trusted",
    "plus_minus",
    "say",
    "show",
    "stored_provenance",
    "stored_result",
    "table",
    "teacher_data",
    "teacher_labels",
    "training_set",
    "variance_interval",
]
