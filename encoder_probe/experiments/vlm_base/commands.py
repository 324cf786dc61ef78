"""The settings that reproduce a study of VLMs."""

from collections.abc import Mapping

from encoder_probe.experiments.vlm_base.experiment import selection_of
from encoder_probe.store.records import Record
from encoder_probe.store.replies import all_replies
from encoder_probe.store.study import Study


def asking_commands(study: Study, shared: Mapping[str, object]) -> list[dict[str, object]]:
    """One for each model, with the settings that its replies record."""
    commands = []
    for model, lines in all_replies(study).items():
        if Record(study, model).read():  # an adapter has none, since its base model's command makes it
            first = next(iter(lines.values()))
            precision = {key: value for key, value in first["identity"].items() if key == "precision"}
            commands.append({"vlm": model, **shared, **selection_of(study, model), **first["settings"], **precision})
    return commands
