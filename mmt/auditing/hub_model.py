"""Audit a vision-language chat model that transformers can load, as `mmt audit hf:NAME` does.

An audit shows each photo with several sentences, and those calls come one after another. So the
model encodes a photo once, and reads the *prefix* that those prompts share (the photo and the
instruction) once too. A model whose architecture does not allow that takes one sentence at a time.

An *audit* tests whether a finished system uses its images, by calling `translate` and `nll`, which
`AuditedSystem` describes. NLL is negative log-likelihood. The *vision tower* is the part of the
model that encodes the photo, and *ids* are those of tokens.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from functools import cached_property, wraps
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor

from mmt.auditing.prefixes import Prefix, Prompt, continuations, last_logits, read_prefix
from mmt.auditing.replies import Failure, Fault, Reply
from mmt.auditing.system import ChatSystem, Nll
from mmt.errors import InputError
from mmt.speed.hardware import Hardware
from mmt.speed.linear import adopt_linears
from mmt.support import hub
from mmt.support.console import say, say_once

KEPT_FIRST = 32  # prefixes: the photos of an audit's first calls come again much later
TOLERANCE = {4: 0.01, 2: 0.5}  # of a logit, by the bytes of the model's numbers
Photo = Image.Image | None


class ReplySpan(NamedTuple):
    """Where a given reply lies at the end of a whole conversation."""

    length: int  # all the tokens that follow the question
    scored: int  # the first of those, up to the reply's end token, which the model would write


class VisionLanguageModel(ChatSystem):
    """A chat model that takes images, and decodes greedily."""

    scores = True
    is_pinned = True

    _current_photo: Photo = None  # of the call that is under way
    _encoded_photo: Photo = None  # the last one that the vision tower was run on
    _photo_encoding: Any = None  # what it made of that

    def start(self, hardware: Hardware) -> None:
        """Get ready for calls, with no prefix read yet. The network itself is loaded later."""
        super().start(hardware)
        self.batch = self.options.audit_batch
        # By the hash of the photo, and the ids of the text.
        self._prefixes: dict[tuple[bytes | None, tuple[int, ...]], Prefix] = {}
        self._can_batch: dict[bool, bool] = {}  # by whether the prompts have a photo

    # Loading

    @property
    def name(self) -> str:
        """Its name on the hub, or its folder."""
        return self.options.audit.removeprefix("hf:")

    @cached_property
    def version(self) -> str:
        """The revision of the model's files, so that another revision gets answers of its own."""
        return hub.revision_of(self.name)

    @property
    def revisions(self) -> dict[str, str]:
        return {self.name: self.version}

    def _load(self, loader: str, **options: Any) -> Any:
        """Load the processor or the network with one of transformers' Auto classes.

        The revision is `version`, so that the answers come from the model that their id names.
        """
        trust_code = self.options.trust_code
        return hub.load(loader, self.name, trust_code, revision=self.version, **options)

    @cached_property
    def processor(self) -> Any:
        """What turns a conversation and a photo into the model's inputs."""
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
        """The network, which is loaded only once a call has no stored answer."""
        device = self.hardware.device
        dtype = torch.float32 if device.type == "cpu" else "auto"
        model = self._load("AutoModelForImageTextToText", dtype=dtype).to(device).eval()
        adopt_linears(model)
        self.parameters = sum(parameter.numel() for parameter in model.parameters())
        base = model.base_model
        if hasattr(base, "get_image_features"):
            base.get_image_features = self._once_for_each_photo(base.get_image_features)
        return model

    def _once_for_each_photo(self, encode: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap the vision tower, so that it is not run again while the photo stays the same."""

        @wraps(encode)  # `generate` reads its signature
        def remembering(*arguments: Any, **options: Any) -> Any:
            if self._encoded_photo is not self._current_photo:
                self._photo_encoding = encode(*arguments, **options)
                self._encoded_photo = self._current_photo
            return copy(self._photo_encoding)

        return remembering

    # Its special tokens

    @property
    def _pad_id(self) -> int:
        """The id that pads a batch. A tokenizer that has none pads with an end token."""
        pad_id = self.processor.tokenizer.pad_token_id
        return self._end_ids[0] if pad_id is None else pad_id

    @cached_property
    def _end_ids(self) -> list[int]:
        """The ids at which it stops writing."""
        configured = self.model.generation_config.eos_token_id
        if not isinstance(configured, list):
            configured = [configured]
        candidates = [*configured, self.processor.tokenizer.eos_token_id]
        return [end_id for end_id in candidates if end_id is not None]

    @cached_property
    def _special_ids(self) -> set[int]:
        """The ids of the tokens that mark up a conversation, among which is a reply's end."""
        tokenizer = self.processor.tokenizer
        return {*tokenizer.all_special_ids, *tokenizer.added_tokens_decoder}

    def _lacks_start_token(self, text: str) -> bool:
        """Say whether the tokenizer must add the start token, which some chat templates write."""
        start_token = self.processor.tokenizer.bos_token
        return not (start_token and text.startswith(start_token))

    # Prompts

    def _conversation(self, source: str, photo: Photo, reply: str | None = None) -> str:
        """Return the question in the model's chat template, with the reply if one is given."""
        question = [_text_part(self.prompt(source))]
        if photo is not None:
            question.insert(0, {"type": "image"})
        turns = [{"role": "user", "content": question}]
        if reply is not None:
            turns.append({"role": "assistant", "content": [_text_part(reply)]})
        return self.processor.apply_chat_template(turns, add_generation_prompt=reply is None)

    def _inputs(self, conversation: str, photo: Photo) -> Any:
        """Return the model's inputs for one conversation, and note whose photo is now shown."""
        self._current_photo = photo
        inputs = self.processor(
            text=[conversation],
            images=None if photo is None else [[photo]],
            return_tensors="pt",
            add_special_tokens=self._lacks_start_token(conversation),
        )
        return inputs.to(self.model.device, self.model.dtype)

    def _ids(self, conversation: str) -> list[int]:
        """Tokenise a conversation, with one token for the photo where the processor puts many."""
        add_start = self._lacks_start_token(conversation)
        return self.processor.tokenizer.encode(conversation, add_special_tokens=add_start)

    def _prefix_length(self, ids: list[int], photo: Photo) -> int:
        """Return how many of a conversation's ids are the same whatever its sentence is.

        That is found by comparing the conversations for two made-up sentences.
        """
        with_one_sentence = self._ids(self._conversation("A", photo))
        with_another = self._ids(self._conversation("B", photo))
        shared = min(
            _shared_length(with_one_sentence, with_another),
            _shared_length(with_one_sentence, ids),
            len(ids) - 1,
        )
        return max(1, shared - 1)  # The last may have joined with the sentence's first letters.

    def _as_prompt(self, conversation: str, photo: Photo) -> Prompt:
        """Split a conversation into its prefix, which the model reads only once, and the rest.

        Prefixes take much memory. So only the first few and the latest ones are kept.
        """
        ids = self._ids(conversation)
        prefix_length = self._prefix_length(ids, photo)
        rest = ids[prefix_length:]
        key = _photo_hash(photo), tuple(ids[:prefix_length])
        if key not in self._prefixes:
            if len(self._prefixes) >= KEPT_FIRST + 2 * self.batch:
                oldest_not_kept = list(self._prefixes)[KEPT_FIRST]
                del self._prefixes[oldest_not_kept]
            inputs = self._inputs(conversation, photo)
            length_with_photo = inputs["input_ids"].size(1) - len(rest)
            self._prefixes[key] = read_prefix(self.model, inputs, length_with_photo)
        return Prompt(self._prefixes[key], rest)

    def _batched_prompts(
        self, conversations: list[str], sources: list[str], photos: list[Photo]
    ) -> list[Prompt]:
        """Return the conversations as prompts for one batch.

        The list is empty if the model must take the conversations one at a time.
        """
        if self.batch == 1 or not all(map(self._takes_batches, sources, photos)):
            return []
        return list(map(self._as_prompt, conversations, photos))

    def _takes_batches(self, source: str, photo: Photo) -> bool:
        """Say whether prompts of this kind can be batched. That is tried out the first time."""
        has_photo = photo is not None
        if has_photo not in self._can_batch:
            self._can_batch[has_photo] = self._batch_gives_same_logits(source, photo)
            if not self._can_batch[has_photo]:
                say_once(f"{self.name} cannot run in batches, so it takes one sentence at a time.")
        return self._can_batch[has_photo]

    def _batch_gives_same_logits(self, source: str, photo: Photo) -> bool:
        """Say whether a prompt gives the same logits in a batch, after a stored prefix, as
        alone.

        Batching is only a way to save time, so it is not used where it would change the answers.
        """
        conversation = self._conversation(source, photo)
        longer = self._conversation(f"{source} {source}", photo)  # which forces the padding
        alone = self.model(**self._inputs(conversation, photo), logits_to_keep=1).logits[0, -1]
        try:
            prompts = [self._as_prompt(conversation, photo), self._as_prompt(longer, photo)]
            in_batch = last_logits(self.model, prompts, self._pad_id, 1)[0, -1]
            gap = (in_batch - alone).abs().max()
        except Exception:  # Each architecture fails in a way of its own.
            return False
        # Models such as Qwen2-VL give a photo's tokens positions in several dimensions.
        has_plain_positions = not hasattr(self.model.base_model, "get_rope_index")
        return has_plain_positions and bool(gap < TOLERANCE[alone.element_size()])

    # Translating

    @torch.no_grad()
    def translate(self, sources: list[str], images: list[Any]) -> list[Reply]:
        """Return the greedy reply to each sentence, in one batch if the model allows that."""
        questions = list(map(self._conversation, sources, images))
        limit = self.options.reply_tokens
        with hub.quiet():
            if prompts := self._batched_prompts(questions, sources, images):
                replies = continuations(self.model, prompts, self._pad_id, self._end_ids, limit)
            else:
                replies = list(map(self._reply_alone, questions, images))
        return [self._decoded(reply) for reply in replies]

    def _reply_alone(self, question: str, photo: Photo) -> list[int]:
        """Return the ids of the greedy reply to one question, without any batch or prefix."""
        inputs = self._inputs(question, photo)
        limit = self.options.reply_tokens
        ids = self.model.generate(**inputs, do_sample=False, num_beams=1, max_new_tokens=limit)
        return ids[0, inputs["input_ids"].size(1) :].tolist()

    def _decoded(self, reply: list[int]) -> Reply:
        """Return a reply's text, or a failure if it reached the limit before it ended."""
        if len(reply) >= self.options.reply_tokens and reply[-1] not in self._end_ids:
            return Failure(Fault.CUT)
        return self.processor.decode(reply, skip_special_tokens=True)

    # Scoring given translations

    @torch.no_grad()
    def nll(self, sources: list[str], targets: list[str], images: list[Any]) -> list[Nll]:
        """Return the NLL and the number of tokens of each target, as the model's own reply."""
        questions = list(map(self._conversation, sources, images))
        conversations = list(map(self._conversation_with_reply, sources, targets, images))
        spans = list(map(self._reply_span, questions, conversations))

        logits: Iterable[Tensor]  # for each conversation: (its last tokens, words)
        if prompts := self._batched_prompts(conversations, sources, images):
            longest = max(span.length for span in spans)
            logits = last_logits(self.model, prompts, self._pad_id, longest + 1)
        else:
            logits = self._logits_one_by_one(conversations, images, spans)
        return list(map(self._reply_nll, logits, conversations, spans))

    def _logits_one_by_one(
        self, conversations: list[str], photos: list[Photo], spans: list[ReplySpan]
    ) -> Iterator[Tensor]:
        """Yield the logits at the end of each conversation, for a model that takes no batches."""
        for conversation, photo, span in zip(conversations, photos, spans, strict=True):
            inputs = self._inputs(conversation, photo)
            yield self.model(**inputs, logits_to_keep=span.length + 1).logits[0]

    def _reply_nll(self, logits: Tensor, conversation: str, span: ReplySpan) -> Nll:
        """Sum the cross-entropy of a reply's tokens, from the logits at the conversation's end."""
        ids = self.processor.tokenizer.encode(conversation, add_special_tokens=False)
        reply_ids = torch.tensor(ids[-span.length :]).to(logits.device)
        predictions = logits[-span.length - 1 : -1].float()  # Each is for the token after it.
        losses = torch.nn.functional.cross_entropy(predictions, reply_ids, reduction="none")
        return losses[: span.scored].sum().item(), span.scored

    def _conversation_with_reply(self, source: str, target: str, photo: Photo) -> str:
        """Return the conversation in which the model replies with `target`, and then stops."""
        conversation = self._conversation(source, photo, target)
        # Some templates, such as LLaVA-1.5's, write no end token after a reply.
        if conversation.rstrip().endswith(target.strip()):
            return conversation.rstrip() + (self.processor.tokenizer.eos_token or "")
        return conversation

    def _reply_span(self, question: str, conversation: str) -> ReplySpan:
        """Find how many tokens follow the question, and how many of them the model would write."""
        tokenizer = self.processor.tokenizer
        question_ids = tokenizer.encode(question, add_special_tokens=False)
        all_ids = tokenizer.encode(conversation, add_special_tokens=False)
        reply_ids = all_ids[_shared_length(question_ids, all_ids) :]

        # A template may add a line break after the end token, which the model never writes.
        scored = len(reply_ids)
        for count, token in enumerate(reply_ids, 1):
            if token in self._special_ids and tokenizer.decode([token]).strip():
                scored = count
        return ReplySpan(len(reply_ids), scored)


def _shared_length(first: list[int], second: list[int]) -> int:
    """Return how many ids at the start of two lists are the same."""
    for position, (first_id, second_id) in enumerate(zip(first, second, strict=False)):
        if first_id != second_id:
            return position
    return min(len(first), len(second))


def _photo_hash(photo: Photo) -> bytes | None:
    """Hash a photo's size and pixels, to find its stored prefix. None stands for no photo."""
    if photo is None:
        return None
    return hashlib.sha256(repr(photo.size).encode() + photo.tobytes()).digest()


def _text_part(text: str) -> dict[str, str]:
    """Wrap text as one part of a chat message."""
    return {"type": "text", "text": text}
