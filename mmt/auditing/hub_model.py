"""A vision-language model through transformers."""

from copy import copy
from functools import cached_property, wraps
from typing import Any

import torch

from mmt.auditing.chat import Chatting
from mmt.auditing.replies import Failure, Fault, Reply
from mmt.auditing.subject import Nll
from mmt.errors import InputError
from mmt.support import hub
from mmt.support.console import say


class VisionLanguageModel(Chatting):
    """It takes one sentence at a time, and a photo's sentences come one after another."""

    scores = is_pinned = True
    _photo: Any = None  # of the call that is under way
    _encoded: tuple[Any, Any] = None, None  # the last photo, and what the vision tower made of it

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
        self.parameters = sum(each.numel() for each in model.parameters())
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
        self._photo, start = photo, self.processor.tokenizer.bos_token
        inputs = self.processor(
            text=[text],
            images=None if photo is None else [[photo]],
            return_tensors="pt",
            add_special_tokens=not (start and text.startswith(start)),
        )
        return inputs.to(self.model.device, self.model.dtype)

    @torch.no_grad()
    def translate(self, sources: list[str], images: list[Any]) -> list[Reply]:
        (source,), (photo,) = sources, images
        inputs, limit = self._inputs(self._text(source, photo), photo), self.options.reply_tokens
        with hub.quiet():
            tokens = self.model.generate(**inputs, do_sample=False, max_new_tokens=limit)[0]
        reply = tokens[inputs["input_ids"].shape[1] :]
        if len(reply) >= limit and reply[-1].item() not in self._ends:
            return [Failure(Fault.CUT)]
        return [self.processor.decode(reply, skip_special_tokens=True)]

    @cached_property
    def _ends(self) -> list[int]:
        """The ids at which it stops writing."""
        ends = self.model.generation_config.eos_token_id
        ends = ends if isinstance(ends, list) else [ends]
        return [end for end in [*ends, self.processor.tokenizer.eos_token_id] if end is not None]

    @torch.no_grad()
    def nll(self, sources: list[str], targets: list[str], images: list[Any]) -> list[Nll]:
        (source,), (target,), (photo,) = sources, targets, images
        asking, whole = self._text(source, photo), self._text(source, photo, target)
        if whole.rstrip().endswith(target.strip()):  # as LLaVA-1.5's template, it writes no end
            whole = whole.rstrip() + (self.processor.tokenizer.eos_token or "")
        length, counted = self._reply_span(asking, whole)
        inputs = self._inputs(whole, photo)
        logits = self.model(**inputs, logits_to_keep=length + 1).logits[0, -length - 1 : -1]
        wanted = inputs["input_ids"][0, -length:]
        losses = torch.nn.functional.cross_entropy(logits.float(), wanted, reduction="none")
        return [(losses[:counted].sum().item(), counted)]

    def _reply_span(self, asking: str, whole: str) -> tuple[int, int]:
        """How many tokens follow the question, and how many of them the model would write."""
        tokenizer = self.processor.tokenizer
        asked, every = (
            tokenizer.encode(each, add_special_tokens=False) for each in (asking, whole)
        )
        pairs = enumerate(zip(asked, every, strict=False))
        reply = every[next((n for n, (a, b) in pairs if a != b), len(asked)) :]
        ends = {*tokenizer.all_special_ids, *tokenizer.added_tokens_decoder}
        is_end = (n for n, x in enumerate(reply, 1) if x in ends and tokenizer.decode([x]).strip())
        return len(reply), max(is_end, default=len(reply))  # a template may add a line break


def _said(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}
