"""A pretrained translator from transformers as a backbone, adapted by LoRA, in full or not at all.

`backbone=hf:NAME` names it. We call its encoder and its decoder separately, so that a fusion can
act between them, and we use our own search. A trial stores only the weights that it trained, and
finds the rest again by the model's name and revision.

A *backbone* is the encoder-decoder of a model, and `Backbone` in `base.py` explains the methods
that `Pretrained` overrides. A *fusion* brings the image into it, and may change each layer's states
through a function called a *hook*. A *trial* is one run with one seed, whose *keys* are its
settings and whose *id* is a hash of what decides its result. A *codec* turns text into token ids
and back.
"""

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
from mmt.backbones.pretrained_languages import Direction, direction
from mmt.backbones.pretrained_text import ConfigAndTokenizer, HubCodec, loaded
from mmt.config import AnyCase, AsBefore, AtMost, Component, Config, Options, Positive, Share, key
from mmt.errors import InputError
from mmt.speed.attention import fastest_route
from mmt.speed.linear import adopt_linears
from mmt.speed.output_loss import OutputLayer
from mmt.support import hub
from mmt.support.console import say

PREFIX = "hf:"
FAMILIES = {  # that are supported, by transformers' `model_type`
    "t5": "T5",
    "mt5": "mT5",
    "marian": "Marian",
    "mbart": "mBART",
    "m2m_100": "M2M-100, NLLB",
}
# The names that those families give to the projections of attention, which LoRA adapts.
ATTENTION = ["q", "k", "v", "o", "q_proj", "k_proj", "v_proj", "out_proj"]
RATES = {"lora": 3e-3, "full": 3e-4, "none": 1e-3}  # by the value of `adapt`
T5_SMALL_COST = 20_000_000  # multiplications for one token. No supported model has fewer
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
    """The keys of a pretrained backbone."""

    adapt: Annotated[Literal["lora", "full", "none"], AnyCase, AsBefore("lora")] = key(
        "lora", "What trains: low-rank adapters in its attention (lora), all of it (full), or none."
    )
    lora_rank: Annotated[Positive, AsBefore(8), AtMost(1024)] = key(8, "The rank of each adapter.")
    dropout: Share = key(0.1, DROPOUT)
    task_prefix: Annotated[str, AsBefore("")] = key(
        "", "Words to put before each source sentence. By default, the model's own for the pair."
    )
    language_codes: Annotated[str, Field(pattern=r"^(\w+-\w+)?$"), AsBefore("")] = key(
        "", "The model's codes for the pair, as eng_Latn-deu_Latn, where ours do not find them."
    )

    def without_effect(self, typed_keys: Container[str]) -> set[str]:
        """Return the keys that change nothing here, so that a user who sets one is warned.

        The model has its own tokeniser, so `merges` is always among them.
        """
        return {"merges"} if self.adapt == "lora" else {"merges", "lora_rank"}


class Pretrained(Backbone):
    """The base of pretrained backbones. `component` makes a subclass for each model's name."""

    options = PretrainedOptions
    codec = HubCodec
    untouched: ClassVar = {"adapt": "none"}
    search_share = 1 / 8
    name: ClassVar[str]  # on the hub, or a folder
    pinned: ClassVar[str | None]  # the revision that was asked for

    @classmethod
    def recipe(cls, objective: str, typed_keys: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the defaults of other keys, with a learning rate that follows `adapt`."""
        # If `adapt` is not given, the rate is that of `none`, although LoRA is what runs. Stored
        # trials have that rate in their ids, so it stays.
        adapt = str(typed_keys.get("adapt", "none")).strip().lower()
        rate = RATES.get(adapt, RATES["lora"])
        return RECIPE | {"learning_rate": rate, "joint_epochs": 2}

    @classmethod
    def is_frozen(cls, options: PretrainedOptions) -> bool:
        return options.adapt == "none"

    @classmethod
    def cost(cls, options: PretrainedOptions) -> float:
        """Return one rough cost for every model, by which long trials are started first."""
        return T5_SMALL_COST

    @classmethod
    def base_revision(cls) -> str:
        """Return the revision of the released weights, so that other weights give another id."""
        return hub.model_revision(cls.name, cls.pinned)

    @classmethod
    def saved_name(cls, name: str) -> str:
        """Return the name with its revision, so that a saved model finds these very weights."""
        return f"{PREFIX}{cls.name}@{cls.base_revision()}"

    @classmethod
    def codec_for(cls, config: Config, source: list[str], target: list[str]) -> HubCodec:
        """Return the model's own tokeniser, set to the trial's pair. The text is not needed."""
        options: Any = config.backbone
        codes = tuple(options.language_codes.split("-")) if options.language_codes else ()
        asked = Direction(options.task_prefix, codes)
        return _codec(cls.name, cls.base_revision(), config.system.pair, asked)

    @classmethod
    def fetch(cls) -> None:
        """Load the model once before any trial starts, so that its files are in the cache."""
        say(f"Loading {cls.name}")
        cls._base(PretrainedOptions())

    def __init__(
        self,
        options: PretrainedOptions,
        source_words: int,
        target_words: int,
        headless: bool = False,
    ) -> None:
        """Load the released model, choose what trains, and have only that part saved."""
        super().__init__(options, source_words, target_words, headless)
        self.model: Any = self._base(options)
        self._choose_what_trains(options)
        adopt_linears(self.model)
        self.width = self.model.config.d_model
        self.encoder_layers = len(_layers(self.model.get_encoder()))
        self.decoder_layers = len(_layers(self.model.get_decoder()))
        self.register_state_dict_post_hook(_keep_trained)
        self.register_load_state_dict_post_hook(_expect_trained)

    def _choose_what_trains(self, options: PretrainedOptions) -> None:
        """Freeze the model unless all of it is to train, and add LoRA's adapters if wanted."""
        self.model.requires_grad_(options.adapt == "full")
        if self.model.config.model_type == "marian":
            for name, parameter in self.model.named_parameters():
                if "embed_positions" in name:  # fixed sinusoids, which Marian keeps as parameters
                    parameter.requires_grad = False
        if options.adapt == "lora":
            from peft import LoraConfig, inject_adapter_in_model  # which is slow to import

            rank = options.lora_rank
            adapters = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=ATTENTION)
            inject_adapter_in_model(adapters, self.model)

    @classmethod
    def _base(cls, options: PretrainedOptions) -> Any:
        """Load the model as it was released, with our dropout and without LayerDrop.

        While parameters are only being counted, on torch's meta device, no weights are loaded.
        """
        revision = cls.base_revision()
        model_config = _supported_model(cls.name, revision).config
        if torch.empty(0).is_meta:  # Its parameters are only being counted.
            return hub.untrained_model(model_config, "AutoModelForSeq2SeqLM")

        # The families name these differently, and each is given the names that it has.
        our_settings = {
            "dropout": float(options.dropout),
            "dropout_rate": float(options.dropout),
            "encoder_layerdrop": 0.0,
            "decoder_layerdrop": 0.0,
        }
        its_settings = model_config.to_dict()
        changes: dict[str, Any] = {
            name: value for name, value in our_settings.items() if name in its_settings
        }
        pinned = hub.at_revision(cls.name, revision)
        with torch.random.fork_rng([]):  # so that loading leaves the trial's random stream alone
            return hub.trained_model(cls.name, "AutoModelForSeq2SeqLM", **pinned, **changes)

    def embed(self, source: Tensor) -> Tensor:
        """Embed the source, with the scale that some families apply outside their embedding."""
        encoder = self.model.get_encoder()
        return encoder.embed_tokens(source) * getattr(encoder, "embed_scale", 1)

    def encode(self, words: Memory, hook: LayerHook | None = None) -> Memory:
        """Run the model's encoder on embedded words, with a fusion's hook after each layer."""
        encoder = self.model.get_encoder()
        with _hooked(encoder, hook) as hooks, fastest_route(words.states):
            # T5 has no `embed_positions`, since its positions are relative.
            if self.unplaced_tokens and hasattr(encoder, "embed_positions"):
                shifting = encoder.embed_positions.register_forward_hook(self._shift_positions)
                hooks.enter_context(shifting)
            output = encoder(inputs_embeds=words.states, attention_mask=_padding_mask(words))
        return Memory(output.last_hidden_state, words.mask)

    def _shift_positions(self, module: nn.Module, arguments: Any, encodings: Tensor) -> Tensor:
        """Move the position encodings past a fusion's tokens, so that each word keeps its own.

        This is a torch hook on the encoder's position embedding. The fusion's tokens get zeros.
        """
        return F.pad(encodings, (0, 0, self.unplaced_tokens, -self.unplaced_tokens))

    def decode(
        self, prefix: Tensor, memories: list[Memory], hook: LayerHook | None = None
    ) -> Tensor:
        """Decode a known prefix, and return a state for each of its tokens.

        Some families expect *lead* ids before the prefix. Those are added, and their states
        dropped.
        """
        decoder = self.model.get_decoder()
        source = memories[0]
        lead = self.specials.lead
        ids = with_lead(prefix, lead)
        with _hooked(decoder, hook), fastest_route(source.states):
            output = decoder(
                input_ids=ids,
                attention_mask=_causal_mask(ids.size(1), like=source.states),
                encoder_hidden_states=source.states,
                encoder_attention_mask=_padding_mask(source),
                use_cache=False,
            )
        return self._scaled(output.last_hidden_state[:, len(lead) :])

    def start(self, memories: list[Memory]) -> State:
        """Begin a search, with transformers' cache in the place of our own `Past`."""
        decoding: Any = CachedDecoding(self.model.get_decoder())
        source = memories[0]
        return State({"states": source.states, "mask": source.mask}, {}, (decoding,))

    def step(
        self, tokens: Tensor, state: State, hook: LayerHook | None = None
    ) -> tuple[Tensor, State]:
        """Decode one more position of a search, with the cache that `start` put in the state."""
        decoding: Any = state.past[0]
        with _hooked(self.model.get_decoder(), hook):
            states, state = decoding.step(tokens, state, self.specials.lead)
        return self._scaled(states), state

    def _scaled(self, states: Tensor) -> Tensor:
        """Scale the decoder's states as T5 does before its output layer. Other families do not."""
        if getattr(self.model.config, "scale_decoder_outputs", False):
            return states * self.width**-0.5
        return states

    def output_layer(self) -> OutputLayer:
        weight = self.model.get_output_embeddings().weight
        bias = getattr(self.model, "final_logits_bias", None)  # (1, V), in Marian and mBART
        return OutputLayer(weight, None if bias is None else bias[0])


# We give transformers its masks in the form that is added to attention's scores. To make its own,
# it would read values back from the GPU, and no CUDA graph can hold that.


def _padding_mask(memory: Memory) -> Tensor:
    """Return a (B, 1, 1, S) addition to attention's scores that shuts out a memory's padding."""
    zeros = torch.zeros_like(memory.mask, dtype=memory.states.dtype)
    lowest = torch.finfo(zeros.dtype).min
    return zeros.masked_fill(~memory.mask, lowest)[:, None, None]


def _causal_mask(length: int, like: Tensor) -> Tensor:
    """Return a (1, 1, T, T) addition to attention's scores that shuts out later positions."""
    lowest = torch.finfo(like.dtype).min
    return like.new_full((length, length), lowest).triu(1)[None, None]


def _layers(stack: Any) -> nn.ModuleList:
    """Return the layers of an encoder or a decoder, which T5 calls its blocks."""
    return stack.block if hasattr(stack, "block") else stack.layers


@contextmanager
def _hooked(stack: Any, hook: LayerHook | None) -> Iterator[ExitStack]:
    """Call a fusion's hook on the output of each layer of an encoder or a decoder, for a while.

    Any further torch hook that is entered into the yielded stack is removed with these.
    """
    with ExitStack() as hooks:
        if hook:
            for number, layer in enumerate(_layers(stack)):
                change_output = partial(_changed_output, hook, number)
                hooks.enter_context(layer.register_forward_hook(change_output))
        yield hooks


def _changed_output(
    hook: LayerHook, number: int, layer: nn.Module, arguments: Any, output: Any
) -> Any:
    """Apply a fusion's hook to a layer's states, which some families return first in a tuple.

    `_hooked` registers this with torch, which passes the last three arguments.
    """
    if isinstance(output, tuple):
        return (hook(number, output[0]), *output[1:])
    return hook(number, output)


def _trained_names(backbone: nn.Module) -> set[str]:
    """Return the names of the parameters that train. Tied weights have only their first name."""
    return {name for name, parameter in backbone.named_parameters() if parameter.requires_grad}


def _keep_trained(backbone: nn.Module, state: dict[str, Tensor], prefix: str, _: Any) -> None:
    """Take the frozen weights out of a state dict, so that a trial stores only what it trained.

    torch calls this hook at the end of `state_dict`.
    """
    trained = _trained_names(backbone)
    for name in list(state):
        if name.startswith(prefix) and name.removeprefix(prefix) not in trained:
            del state[name]


def _expect_trained(backbone: nn.Module, keys: Any) -> None:
    """Keep torch from reporting as missing the weights that `_keep_trained` left out on purpose.

    torch calls this hook at the end of `load_state_dict`.
    """
    parameters = {name for name, _ in backbone.named_parameters(remove_duplicate=False)}
    buffers = {name for name, _ in backbone.named_buffers()}
    left_out = (parameters | buffers) - _trained_names(backbone)
    keys.missing_keys[:] = [
        name for name in keys.missing_keys if name.removeprefix("backbone.") not in left_out
    ]


@lru_cache(4)
def _supported_model(name: str, revision: str) -> ConfigAndTokenizer:
    """Load a model's config and tokeniser, or refuse a model that cannot be a backbone."""
    config = hub.load("AutoConfig", name, **hub.at_revision(name, revision))
    if not (config.is_encoder_decoder and config.model_type in FAMILIES):
        what = "no encoder-decoder"
        if config.is_encoder_decoder:
            what = "an encoder-decoder of another family"
        raise InputError(
            f"'{name}' is {what} ({config.model_type}). A backbone must be one of "
            f"{', '.join(FAMILIES.values())}. A decoder-only vision-language model can be audited "
            "instead, with `mmt audit`."
        )
    if not getattr(config, "share_encoder_decoder_embeddings", True):
        raise InputError(f"'{name}' has a vocabulary for each language, which is not supported.")
    return loaded(name, revision)


@lru_cache(8)
def _codec(name: str, revision: str, pair: str, asked: Direction) -> HubCodec:
    """Build a model's codec for a pair. It is cached, since every trial's id asks for it."""
    model_config, tokenizer = _supported_model(name, revision)
    return HubCodec.of(name, revision, direction(name, model_config, tokenizer, pair, asked))


def component(value: str) -> Component[Backbone]:
    """Return the backbone for `hf:NAME`, `hf:FOLDER`, or either with `@REVISION`.

    Nothing is fetched. The functions of `os.path` are used since they take any text, where `Path`
    would raise an error for a name that is too long.
    """
    typed_name = os.path.expanduser(value.strip()[len(PREFIX) :].strip())  # noqa: PTH111
    if not typed_name:
        raise InputError("Name the pretrained model, as backbone=hf:google-t5/t5-small.")
    name, _, pinned = typed_name.rpartition("@")
    # A folder's own name may hold an @.
    if not name or os.path.isdir(typed_name):  # noqa: PTH112
        name = typed_name
        pinned = ""
    if os.path.isdir(name):  # noqa: PTH112
        name = str(Path(name).resolve())

    canonical = f"{PREFIX}{name}@{pinned}" if pinned else f"{PREFIX}{name}"
    # The name stays out of a trial's id, which has the revision of the weights instead.
    return Component(canonical, _subclass_for(name, pinned or None), identity=PREFIX)


@cache
def _subclass_for(name: str, pinned: str | None) -> type[Backbone]:
    """Make the one subclass of `Pretrained` for a model, whose class methods then know its name."""
    return type(Pretrained.__name__, (Pretrained,), {"name": name, "pinned": pinned})
