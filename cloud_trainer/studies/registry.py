"""The registry of studies, keyed by their command-line names."""

from collections.abc import Callable, Mapping, Sequence
from typing import Final

from cloud_trainer.evaluation.report import Document
from cloud_trainer.studies import networks, personalization
from cloud_trainer.studies.context import StudyContext
from cloud_trainer.studies.supervised import run_supervised_study

type Study = Callable[[StudyContext], Document]
"""The first line of its docstring is the research question that `--help` shows."""

PAPER_STUDIES: Final[Mapping[str, Study]] = {
    "network": networks.run_network_study,
    "dropout": networks.run_dropout_study,
    "dependence": networks.run_dependence_study,
    "strategies": personalization.run_strategies_study,
    "seconds": personalization.run_seconds_study,
    "neighbours": personalization.run_neighbours_study,
    "targets": personalization.run_targets_study,
    "enrolment": personalization.run_enrolment_study,
    "baselines": networks.run_baselines_study,
    "similarity": personalization.run_similarity_study,
}
"""The studies of Sridhar and Busso (2022), which `study all` runs."""

STUDIES: Final[Mapping[str, Study]] = {
    **PAPER_STUDIES,
    "supervised": run_supervised_study,
}


def run_studies(names: Sequence[str], context: StudyContext) -> Document:
    """Run studies by their names in `STUDIES`, and return one merged report.

    Raises:
        EvaluationError: The corpora have too few speakers or ratings for one of the studies.
    """
    documents = [STUDIES[name](context) for name in names]
    return Document(
        documents[0].title if len(documents) == 1 else "voicekin studies",
        [table for document in documents for table in document.tables],
        [figure for document in documents for figure in document.figures],
        notes=list(dict.fromkeys(note for document in documents for note in document.notes)),
        warnings=list(dict.fromkeys(warning for document in documents for warning in document.warnings)),
    )
