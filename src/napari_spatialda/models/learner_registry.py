"""The learner of each encoder. A learner's module is imported on first use."""

from collections.abc import Callable, Sequence

from napari_spatialda._utils.optional_imports import import_optional
from napari_spatialda.models.learner import Learner
from napari_spatialda.models.model_spec import ModelSpec
from napari_spatialda.settings import EncoderName, TrainSettings

type LearnerFactory = Callable[[TrainSettings, Sequence[str], int, ModelSpec | None], Learner]


def _create_linear_learner(
    settings: TrainSettings, vocabulary: Sequence[str], class_count: int, spec: ModelSpec | None
) -> Learner:
    from napari_spatialda.models.linear.learner import ArrangementLearner

    return ArrangementLearner(settings, vocabulary, class_count, spec)


def _create_network_learner(
    settings: TrainSettings, vocabulary: Sequence[str], class_count: int, spec: ModelSpec | None
) -> Learner:
    import_optional("torch", f"The encoder '{settings.encoder}', unlike 'arrangements',")
    from napari_spatialda.models.networks.learner import NetworkLearner

    return NetworkLearner(settings, vocabulary, class_count, spec)


LEARNERS: dict[EncoderName, LearnerFactory] = {
    "arrangements": _create_linear_learner,
    "samcnet": _create_network_learner,
    "samcnet-published": _create_network_learner,
    "dgcnn": _create_network_learner,
}


def create_learner(
    settings: TrainSettings,
    vocabulary: Sequence[str],
    class_count: int,
    spec: ModelSpec | None = None,
) -> Learner:
    """Return the learner of ``settings.encoder``. Without ``spec`` it uses the current preset."""
    return LEARNERS[settings.encoder](settings, vocabulary, class_count, spec)
