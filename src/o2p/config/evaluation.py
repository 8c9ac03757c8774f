"""The settings that only the evaluation of a trained model has."""

from dataclasses import dataclass

from o2p.config.fields import declare_setting


@dataclass
class EvaluationProposalsConfig:
    """The proposals that a trained model is applied to."""

    type: str = declare_setting(
        "model", "The model's own source, the bundled generator, or files.", choices=("model", "shipped", "files")
    )
    folder: str | None = declare_setting(
        None, "The directory of proposal files.", is_path=True, used_if=("proposals.type", ("files",))
    )
