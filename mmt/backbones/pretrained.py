"""A pretrained translator through transformers, adapted by LoRA, in full, or not at all."""

import os
from collections.abc import Container, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from mmt.backbones.base import DROPOUT, Backbone, LayerHook, Memory, State
from mmt.backbones.hub_decoding import CachedDecoding, with_lead
from mmt.backbones.pretrained_text import Direction, HubCodec, direction, loaded
from mmt.config import AnyCase, AsBefore, AtMost, Component, Config, Options, Positive, Share, key
from mmt.errors import InputError
from mmt.speed.attention import fastest_route
from mmt.speed.linear import adopt_linears
from mmt.speed.output_loss import OutputLayer
from mmt.support import hub
from mmt.support.console import say

PREFIX = "hf:"
FAMILIES = {
    "t5": "T5",
    "mt5": "mT5",
    "marian": "Marian",
    "mbart": "mBART",
    "m2m_100": "M2M-100, NLLB",
}
ATTENTION = ["q", "k", "v", "o", "q_proj", "k_proj", "v_proj", "out_proj"]
RATES = {"lora": 3e-3, "full": 3e-4, "none": 1e-3}
RECIPE = {
    "merges": 0,
    "label_smoothing": 0,  # it would raise the NLL of a model that was trained without
    "feature_norm": "l2",  # or one update of the fusion would swamp a trained encoder's states
    "warmup_updates": 100,
    "adam_beta2": 0.999,
    "clip_norm": 1,
    "batch_tokens": 2048,
    "batches_per_update": 1,
    "max_updates": None,
    "max_epochs": 10,
    "patience": 3,
    "average_last": 1,
}


class PretrainedOptions(Options):
    adapt: Annotated[Literal["lora", "full", "none"], AnyCase, AsBefore("lora")] = key(
        "lora", "What of the model trains: low-rank adapters in its attention, all, or nothing."
    )
    lora_rank: Annotated[Positive, AsBefore(8), AtMost(1024)] = key(8, "The rank of each adapter.")
    dropout: Share = key(0.1, DROPOUT)
    task_prefix: Annotated[str, AsBefore("")] = key(
        "", "Words to put before each source sentence. By default, the model's own for the pair."
    )
    language_codes: Annotated[str, Field(pattern=r"^(\w+-\w+)?$"), AsBefore("")] = key(
        "", "The model's codes for the pair, as eng_Latn-deu_Latn, where ours do not find them."
    )

    def without_effect(self, given: Container[str]) -> set[str]:
        return {"merges"} | ({"lora_rank"} if self.adapt != "lora" else set())


class Pretrained(Backbone):
    """`component` makes a subclass for each model."""

    options = PretrainedOptions
    codec = HubCodec
    untouched: ClassVar = {"adapt": "none"}
    search_share = 1 / 8
    name: ClassVar[str]  # on the hub, or a folder
    pinned: ClassVar[str | None]  # the revision that was asked for

    @classmethod
    def recipe(cls, objective: str, given: Mapping[str, Any]) -> Mapping[str, Any]:
        rate = RATES.get(str(given.get("adapt")).strip().lower(), RATES["lora"])
        return RECIPE | {"learning_rate": rate, "joint_epochs": 2}

    @classmethod
    def is_frozen(cls, options: PretrainedOptions) -> bool:
        return options.adapt == "none"

    @classmethod
    def cost(cls, options: PretrainedOptions) -> float:
        return 20_000_000  # T5-small's, the least

    @classmethod
    def base_revision(cls) -> str:
        return hub.model_revision(cls.name, cls.pinned)

    @classmethod
    def saved_name(cls, name: str) -> str:
        return f"{PREFIX}{cls.name}@{cls.base_revision()}"

    @classmethod
    def codec_for(cls, config: Config, source: list[str], target: list[str]) -> HubCodec:
        options: Any = config.backbone
        codes = tuple(filter(None, options.language_codes.split("-")))
        asked = Direction(options.task_prefix, codes)
        return _codec(cls.name, cls.base_revision(), config.system.pair, asked)

    @classmethod
    def fetch(cls) -> None:
        say(f"Loading {cls.name}")
        cls._base(PretrainedOptions())

    def __init__(
        self,
        options: PretrainedOptions,
        source_words: int,
        target_words: int,
        headless: bool = False,
    ) -> None:
        super().__init__(options, source_words, target_words, headless)
        self.model: Any = self._base(options).requires_grad_(options.adapt == "full")
        for name, parameter in self.model.named_parameters():
            parameter.requires_grad &= not (self._type == "marian" and "embed_positions" in name)
        if options.adapt == "lora":
            from peft import LoraConfig, inject_adapter_in_model

            rank = options.lora_rank
            inject_adapter_in_model(
                LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=ATTENTION), self.model
            )
        adopt_linears(self.model)
        self.width = self.model.config.d_model
        self.encoder_layers = len(_layers(self.model.get_encoder()))
        self.decoder_layers = len(_layers(self.model.get_decoder()))
        self.register_state_dict_post_hook(_keep_trained)
        self.register_load_state_dict_post_hook(_expect_trained)

    @property
    def _type(self) -> str:
        return self.model.config.model_type

    @classmethod
    def _base(cls, options: PretrainedOptions) -> Any:
        revision = cls.base_revision()
        settings = _checked(cls.name, revision)[0]
        changes: dict[str, Any] = {"dropout": options.dropout, "dropout_rate": options.dropout}
        changes |= {"encoder_layerdrop": 0.0, "decoder_layerdrop": 0.0}
        changes = {k: float(v) for k, v in changes.items() if k in settings.to_dict()}
        if torch.empty(0).is_meta:  # its parameters are only being counted
            return hub.untrained_model(settings, "AutoModelForSeq2SeqLM")
        with torch.random.fork_rng([]):
            pinned = hub.at_revision(cls.name, revision)
            return hub.trained_model(cls.name, "AutoModelForSeq2SeqLM", **pinned, **changes)

    def embed(self, source: Tensor) -> Tensor:
        encoder = self.model.get_encoder()
        return encoder.embed_tokens(source) * getattr(encoder, "embed_scale", 1)

    def encode(self, words: Memory, hook: LayerHook | None = None) -> Memory:
        encoder = self.model.get_encoder()
        with _hooked(encoder, hook) as hooks, fastest_route(words.states):
            if self.unplaced_tokens and hasattr(encoder, "embed_positions"):
                hooks.enter_context(encoder.embed_positions.register_forward_hook(self._later))
            output = encoder(inputs_embeds=words.states, attention_mask=_padding(words))
        return Memory(output.last_hidden_state, words.mask)

    def _later(self, module: nn.Module, given: Any, places: Tensor) -> Tensor:
        return F.pad(places, (0, 0, self.unplaced_tokens, -self.unplaced_tokens))

    def decode(
        self, prefix: Tensor, memories: list[Memory], hook: LayerHook | None = None
    ) -> Tensor:
        decoder, lead = self.model.get_decoder(), self.specials.lead
        ids, states = with_lead(prefix, lead), memories[0].states
        with _hooked(decoder, hook), fastest_route(states):
            output = decoder(
                input_ids=ids,
                attention_mask=_future(ids.size(1), states),
                encoder_hidden_states=states,
                encoder_attention_mask=_padding(memories[0]),
                use_cache=False,
            )
        return self._scaled(output.last_hidden_state[:, len(lead) :])

    def start(self, memories: list[Memory]) -> State:
        decoding: Any = CachedDecoding(self.model.get_decoder())
        return State(memories[0]._asdict(), {}, (decoding,))

    def step(
        self, tokens: Tensor, state: State, hook: LayerHook | None = None
    ) -> tuple[Tensor, State]:
        decoding: Any = state.past[0]
        with _hooked(self.model.get_decoder(), hook):
            states, state = decoding.step(tokens, state, self.specials.lead)
        return self._scaled(states), state

    def _scaled(self, states: Tensor) -> Tensor:
        scales = getattr(self.model.config, "scale_decoder_outputs", False)
        return states * self.width**-0.5 if scales else states

    def output_layer(self) -> OutputLayer:
        bias = getattr(self.model, "final_logits_bias", None)
        return OutputLayer(
            self.model.get_output_embeddings().weight, bias if bias is None else bias[0]
        )


# Masks are given as they are added to attention's scores. To make its own, transformers would read
# values back from the card, and no CUDA graph can hold that.
def _padding(memory: Memory) -> Tensor:
    scores = torch.zeros_like(memory.mask, dtype=memory.states.dtype)
    return scores.masked_fill(~memory.mask, torch.finfo(scores.dtype).min)[:, None, None]


def _future(length: int, like: Tensor) -> Tensor:
    return like.new_full((length, length), torch.finfo(like.dtype).min).triu(1)[None, None]


def _layers(stack: Any) -> nn.ModuleList:
    return stack.block if hasattr(stack, "block") else stack.layers


@contextmanager
def _hooked(stack: Any, hook: LayerHook | None) -> Iterator[ExitStack]:
    """A fusion's hook is called on each layer's output."""

    def changed(number: int, layer: nn.Module, given: Any, output: Any) -> Any:
        assert hook is not None
        is_tuple = isinstance(output, tuple)
        return (hook(number, output[0]), *output[1:]) if is_tuple else hook(number, output)

    with ExitStack() as hooks:
        for number, layer in enumerate(_layers(stack) if hook else []):
            hooks.enter_context(layer.register_forward_hook(partial(changed, number)))
        yield hooks


def _trained(backbone: nn.Module) -> set[str]:
    """Tied weights count once."""
    return {name for name, parameter in backbone.named_parameters() if parameter.requires_grad}


def _keep_trained(backbone: nn.Module, state: dict[str, Tensor], prefix: str, _: Any) -> None:
    trained = _trained(backbone)
    for name in [n for n in state if n.startswith(prefix) and n[len(prefix) :] not in trained]:
        del state[name]


def _expect_trained(backbone: nn.Module, keys: Any) -> None:
    own = {name for name, _ in backbone.named_parameters(remove_duplicate=False)}
    left_out = (own | {name for name, _ in backbone.named_buffers()}) - _trained(backbone)
    keys.missing_keys[:] = [
        name for name in keys.missing_keys if name.removeprefix("backbone.") not in left_out
    ]


@lru_cache(4)
def _checked(name: str, revision: str) -> tuple[Any, Any]:
    settings = hub.load("AutoConfig", name, **hub.at_revision(name, revision))
    if settings.model_type in FAMILIES and settings.is_encoder_decoder:
        if not getattr(settings, "share_encoder_decoder_embeddings", True):
            raise InputError(
                f"'{name}' has a vocabulary for each language, which is not supported."
            )
        return loaded(name, revision)
    what = (
        "an encoder-decoder of another family"
        if settings.is_encoder_decoder
        else "no encoder-decoder"
    )
    raise InputError(
        f"'{name}' is {what} ({settings.model_type}). A backbone must be one of "
        f"{', '.join(FAMILIES.values())}. A decoder-only vision-language model can be audited "
        "instead, with `mmt audit`."
    )


@lru_cache(8)
def _codec(name: str, revision: str, pair: str, asked: Direction) -> HubCodec:
    return HubCodec.of(name, revision, direction(name, *_checked(name, revision), pair, asked))


def component(value: str) -> Component[Backbone]:
    """For `hf:NAME`, `hf:FOLDER`, or either with `@REVISION`. Nothing is fetched."""
    given = os.path.expanduser(value.strip()[len(PREFIX) :].strip())  # noqa: PTH111  (any text)
    name, _, pinned = (given, "", "") if os.path.isdir(given) else given.rpartition("@")  # noqa: PTH112
    name, pinned = (name, pinned) if name else (given, "")
    if not name:
        raise InputError("Name the pretrained model, as backbone=hf:google-t5/t5-small.")
    name = str(Path(name).resolve()) if os.path.isdir(name) else name  # noqa: PTH112
    return Component(
        PREFIX + name + f"@{pinned}" * bool(pinned), _kind(name, pinned or None), PREFIX
    )


@cache
def _kind(name: str, pinned: str | None) -> type[Backbone]:
    return type(Pretrained.__name__, (Pretrained,), {"name": name, "pinned": pinned})
