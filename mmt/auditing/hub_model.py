"""A vision-language model through transformers."""

import hashlib
from collections.abc import Iterable
from copy import copy
from functools import cached_property, wraps
from typing import Any

import torch
from torch import Tensor

from mmt.auditing.prefixes import Prefix, Prompt, continuations, last_logits, read_prefix
from mmt.auditing.replies import Failure, Fault, Reply
from mmt.auditing.system import Chatting, Nll
from mmt.errors import InputError
from mmt.speed.hardware import Hardware
from mmt.speed.linear import adopt_linears
from mmt.support import hub
from mmt.support.console import say, say_once

KEPT_FIRST = 32  # prefixes: the photos of an audit's first calls come again much later
TOLERANCE = {4: 0.01, 2: 0.5}  # of a logit, by the bytes of the model's numbers


class VisionLanguageModel(Chatting):
    """A photo's sentences come one after another. A model whose architecture does not let them
    share a prefix takes one at a time."""

    scores = is_pinned = True
    _photo: Any = None  # of the call that is under way
    _encoded: tuple[Any, Any] = None, None  # the last photo, and what the vision tower made of it

    def start(self, hardware: Hardware) -> None:
        super().start(hardware)
        self.batch = self.options.audit_batch
        self._prefixes: dict[tuple[bytes | None, tuple[int, ...]], Prefix] = {}
        self._is_verified: dict[bool, bool] = {}  # for prompts with a photo, and without

    @property
    def name(self) -> str:
        return self.options.audit.removeprefix("hf:")

    @cached_property
    def version(self) -> str:
        return hub.revision_of(self.name)

    @property
    def revisions(self) -> dict[str, str]:
        return {self.name: self.version}

    def _load(self, loader: str, **options: Any) -> Any:
        return hub.load(
            loader, self.name, self.options.trust_code, revision=self.version, **options
        )

    @cached_property
    def processor(self) -> Any:
        processor = self._load("AutoProcessor")
        if not (hasattr(processor, "image_processor") and processor.chat_template):
            raise InputError(
                f"'{self.name}' is no chat model that takes images. Wrap it in a Python file."
            )
        if hasattr(processor.image_processor, "do_image_splitting"):
            processor.image_processor.do_image_splitting = self.options.image_tiles
        elif self.options.image_tiles:
            say(f"image_tiles has no effect on {self.name}, which decides that for itself.")
        return processor

    @cached_property
    def model(self) -> Any:
        device = self.hardware.device
        dtype = torch.float32 if device.type == "cpu" else "auto"
        model = self._load("AutoModelForImageTextToText", dtype=dtype).to(device).eval()
        adopt_linears(model)
        self.parameters = sum(parameter.numel() for parameter in model.parameters())
        if hasattr(owner := model.base_model, "get_image_features"):
            owner.get_image_features = self._once_a_photo(owner.get_image_features)
        return model

    def _once_a_photo(self, encode: Any) -> Any:
        @wraps(encode)  # `generate` reads its signature
        def remembering(*arguments: Any, **options: Any) -> Any:
            if self._encoded[0] is not self._photo:
                self._encoded = self._photo, encode(*arguments, **options)
            return copy(self._encoded[1])

        return remembering

    def _text(self, source: str, photo: Any, reply: str | None = None) -> str:
        asked = [{"type": "image"}] * (photo is not None)
        turns = [{"role": "user", "content": [*asked, _said(self.prompt(source))]}]
        turns += [] if reply is None else [{"role": "assistant", "content": [_said(reply)]}]
        return self.processor.apply_chat_template(turns, add_generation_prompt=reply is None)

    def _inputs(self, text: str, photo: Any) -> Any:
        self._photo = photo
        inputs = self.processor(
            text=[text],
            images=None if photo is None else [[photo]],
            return_tensors="pt",
            add_special_tokens=self._lacks_start(text),
        )
        return inputs.to(self.model.device, self.model.dtype)

    def _lacks_start(self, text: str) -> bool:
        start = self.processor.tokenizer.bos_token
        return not (start and text.startswith(start))

    def _ids(self, text: str) -> list[int]:
        """With one token for the photo, where the processor puts many."""
        return self.processor.tokenizer.encode(text, add_special_tokens=self._lacks_start(text))

    def _prompt(self, text: str, photo: Any) -> Prompt:
        ids, (first, second) = self._ids(text), (self._ids(self._text(x, photo)) for x in "AB")
        shared = min(_shared_length(first, second), _shared_length(first, ids), len(ids) - 1)
        shared = max(1, shared - 1)  # the last may have joined with the sentence's first letters
        content = photo and hashlib.sha256(repr(photo.size).encode() + photo.tobytes()).digest()
        if (key := (content, tuple(ids[:shared]))) not in self._prefixes:
            if len(self._prefixes) >= KEPT_FIRST + 2 * self.batch:
                del self._prefixes[list(self._prefixes)[KEPT_FIRST]]
            inputs = self._inputs(text, photo)
            length = inputs["input_ids"].size(1) - len(ids[shared:])
            self._prefixes[key] = read_prefix(self.model, inputs, length)
        return Prompt(self._prefixes[key], ids[shared:])

    def _takes_batches(self, source: str, photo: Any) -> bool:
        """Whether a padded prompt that continues its prefix gives what the model gives alone."""
        kind = photo is not None
        if kind not in self._is_verified:
            text, longer = (self._text(words, photo) for words in (source, f"{source} {source}"))
            alone = self.model(**self._inputs(text, photo), logits_to_keep=1).logits[0, -1]
            try:
                prompts = [self._prompt(text, photo), self._prompt(longer, photo)]
                gap = (last_logits(self.model, prompts, self._pad, 1)[0, -1] - alone).abs().max()
            except Exception:  # each architecture fails in a way of its own
                gap = torch.inf
            has_positions = not hasattr(self.model.base_model, "get_rope_index")  # as Qwen's
            self._is_verified[kind] = has_positions and bool(gap < TOLERANCE[alone.element_size()])
            if not self._is_verified[kind]:
                say_once(f"{self.name} cannot run in batches, so it takes one sentence at a time.")
        return self._is_verified[kind]

    def _prompts(self, texts: list[str], sources: list[str], photos: list[Any]) -> list[Prompt]:
        """Empty if they must go one at a time."""
        if self.batch == 1 or not all(map(self._takes_batches, sources, photos)):
            return []
        return list(map(self._prompt, texts, photos))

    @torch.no_grad()
    def translate(self, sources: list[str], images: list[Any]) -> list[Reply]:
        texts, limit = list(map(self._text, sources, images)), self.options.reply_tokens
        with hub.quiet():
            if prompts := self._prompts(texts, sources, images):
                replies = continuations(self.model, prompts, self._pad, self._ends, limit)
            else:
                replies = list(map(self._reply_alone, texts, images))
        return [
            Failure(Fault.CUT)
            if len(reply) >= limit and reply[-1] not in self._ends
            else self.processor.decode(reply, skip_special_tokens=True)
            for reply in replies
        ]

    def _reply_alone(self, text: str, photo: Any) -> list[int]:
        inputs, limit = self._inputs(text, photo), self.options.reply_tokens
        tokens = self.model.generate(**inputs, do_sample=False, num_beams=1, max_new_tokens=limit)
        return tokens[0, inputs["input_ids"].size(1) :].tolist()

    @property
    def _pad(self) -> int:
        pad = self.processor.tokenizer.pad_token_id
        return self._ends[0] if pad is None else pad

    @cached_property
    def _ends(self) -> list[int]:
        """The ids at which it stops writing."""
        ends = self.model.generation_config.eos_token_id
        ends = ends if isinstance(ends, list) else [ends]
        return [end for end in [*ends, self.processor.tokenizer.eos_token_id] if end is not None]

    @torch.no_grad()
    def nll(self, sources: list[str], targets: list[str], images: list[Any]) -> list[Nll]:
        wholes = list(map(self._with_reply, sources, targets, images))
        spans = list(map(self._reply_span, map(self._text, sources, images), wholes))
        logits: Iterable[Tensor]
        if prompts := self._prompts(wholes, sources, images):
            logits = last_logits(self.model, prompts, self._pad, max(spans)[0] + 1)
        else:
            logits = (
                self.model(**self._inputs(whole, photo), logits_to_keep=length + 1).logits[0]
                for whole, photo, (length, _) in zip(wholes, images, spans, strict=True)
            )
        found = []
        for row_logits, whole, (length, counted) in zip(logits, wholes, spans, strict=True):
            wanted = self.processor.tokenizer.encode(whole, add_special_tokens=False)[-length:]
            losses = torch.nn.functional.cross_entropy(
                row_logits[-length - 1 : -1].float(),
                torch.tensor(wanted).to(row_logits.device),
                reduction="none",
            )
            found.append((losses[:counted].sum().item(), counted))
        return found

    def _with_reply(self, source: str, target: str, photo: Any) -> str:
        whole = self._text(source, photo, target)
        if whole.rstrip().endswith(target.strip()):  # as LLaVA-1.5's template, it writes no end
            return whole.rstrip() + (self.processor.tokenizer.eos_token or "")
        return whole

    @cached_property
    def _specials(self) -> set[int]:
        tokenizer = self.processor.tokenizer
        return {*tokenizer.all_special_ids, *tokenizer.added_tokens_decoder}

    def _reply_span(self, asking: str, whole: str) -> tuple[int, int]:
        """How many tokens follow the question, and how many of them the model would write."""
        tokenizer = self.processor.tokenizer
        asked, every = (
            tokenizer.encode(text, add_special_tokens=False) for text in (asking, whole)
        )
        reply = every[_shared_length(asked, every) :]
        is_end = (
            n
            for n, x in enumerate(reply, 1)
            if x in self._specials and tokenizer.decode([x]).strip()
        )
        return len(reply), max(is_end, default=len(reply))  # a template may add a line break


def _shared_length(first: list[int], second: list[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((n for n, (a, b) in pairs if a != b), min(len(first), len(second)))


def _said(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}
