"""What evaluation asks of a system: to translate and, if it can, to score a given translation."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from mmt.config import Config
from mmt.data.masking import Mask
from mmt.evaluation.likelihood import Likelihoods, measure
from mmt.scoring.rewards import Reward, SentenceReward, reward_of
from mmt.translation.translator import Translator
from mmt.vision.banks import Bank


@dataclass(frozen=True)
class Protocol:
    """How a system is to be scored."""

    language: str = ""  # of the references
    mask: Mask = field(default_factory=Mask)  # the source words that the system hides from itself
    reward: SentenceReward = field(default_factory=lambda: Reward("bleu"))
    shuffles: int = 3  # of the images, in the audit
    seed: int = 1

    @classmethod
    def of(cls, config: Config, mask: Mask) -> "Protocol":
        language, shuffles = config.system.pair.split("-")[1], config.decoding.audit_shuffles
        return cls(language, mask, reward_of(config), shuffles, config.system.seed)


class TranslationSystem(ABC):
    """Sentences are tokenised, and `images` has a row for each."""

    protocol = Protocol()

    @abstractmethod
    def translate(self, source: list[str], images: Bank | None) -> list[str]: ...

    def likelihoods(
        self, source: list[str], target: list[str], images: Bank | None
    ) -> Likelihoods | None:
        """None if the system gives no probabilities."""
        return None

    def written(self, translations: list[str]) -> list[str]:
        """As they are stored and scored: detokenised, for a cased corpus."""
        return translations

    def images_seen(self, own: Bank | None, names: list[str]) -> tuple[Bank, list[str]] | None:
        """The images that the audit should spoil, with their names."""
        return None if own is None else (own, names)

    def seeing_instead(self, images: Bank) -> AbstractContextManager[Bank | None]:
        """Put these in place of `images_seen`, and give what the sentences' own now are."""
        return nullcontext(images)


class TrainedSystem(TranslationSystem):
    """One of our own models."""

    def __init__(self, translator: Translator) -> None:
        self.translator = translator
        self.protocol = Protocol.of(translator.config, translator.mask)

    def translate(self, source: list[str], images: Bank | None) -> list[str]:
        return self.translator.best(self.translator.examples(source, None, images))

    def likelihoods(self, source: list[str], target: list[str], images: Bank | None) -> Likelihoods:
        return measure(self.translator, self.translator.examples(source, target, images))

    def written(self, translations: list[str]) -> list[str]:
        translator = self.translator
        return list(map(translator.detokenized, translations)) if translator.cased else translations

    def images_seen(self, own: Bank | None, names: list[str]) -> tuple[Bank, list[str]] | None:
        return self.translator.model.fusion.images_seen(own, names)

    def seeing_instead(self, images: Bank) -> AbstractContextManager[Bank | None]:
        return self.translator.model.fusion.seeing_instead(images)


def as_system(given: TranslationSystem | Translator) -> TranslationSystem:
    return given if isinstance(given, TranslationSystem) else TrainedSystem(given)
