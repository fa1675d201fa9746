"""Qian et al.'s advantage actor-critic: an optional warm-up of the critic, then joint training."""

from collections.abc import Container
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mmt.config import AnyCase, AtMost, Config, Count, Options, Positive, Rate, key
from mmt.data.batching import Batch, Examples, round_up
from mmt.data.vocabulary import FAIRSEQ, Codec, Specials
from mmt.model import mixture
from mmt.model.network import Model, Network, Sizes
from mmt.objectives.base import Learn, Learner, Objective, Row, Stage, Update, rises
from mmt.scoring.rewards import END_WORD, SentenceReward, reward_of
from mmt.speed.cuda_graphs import CudaGraphed, width_multiple
from mmt.speed.optimizer import Optimizer


class Critic(Network):
    def __init__(self, config: Config, sizes: Sizes, specials: Specials = FAIRSEQ) -> None:
        super().__init__(config, sizes, "critic", specials)
        self.value = nn.Linear(self.backbone.width, 1)
        # Returns lie within about one of zero; a random head would swamp them at first.
        nn.init.zeros_(self.value.bias)
        nn.init.normal_(self.value.weight, std=0.1 / self.backbone.width**0.5)

    def forward(self, batch: Batch) -> Tensor:
        """The (B, T) return expected before each target token is chosen."""
        fused = self.encode(batch)
        values = self.value(self.decode(fused, batch.target))[..., 0]
        return mixture.mix_values(values, fused.log_prior)


def token_scores(
    tokens: list[int], reference: str, codec: Codec, reward: SentenceReward
) -> np.ndarray:
    """The score after each token. Part of a word earns nothing until the word is complete."""
    words = codec.words(tokens)
    ending = [END_WORD] if tokens[-1] == codec.specials.end else []
    scores = np.array(reward.prefixes([*words.values(), *ending], reference))
    complete = np.searchsorted(list(words), np.arange(len(tokens)), side="right")
    complete[-1] = len(scores) - 1
    return scores[complete]


def returns(scores: np.ndarray, shaping: str) -> np.ndarray:
    if shaping == "shaped":  # the gains still to come sum to the final score less the present one
        return scores[-1] - np.concatenate([[0], scores[:-1]])
    return np.full_like(scores, scores[-1]) if shaping == "terminal" else scores


class Reinforcement(Options):
    """The defaults are Qian et al.'s recipe."""

    critic_epochs: Count = key(0, "Epochs that train only the critic, before the joint ones.")
    joint_epochs: Positive = key(20, "Epochs that train the model and the critic together.")
    critic_rate: Rate = key(1e-3, "The learning rate while only the critic trains.")
    joint_rate: Rate = key(1e-4, "The joint rate. It halves whenever the validation reward falls.")
    reward: str = key("bleu", "What a sample earns. Ours can be summed, as 0.5*bleu+0.5*chrf.")
    shaping: Annotated[Literal["shaped", "terminal", "prefix"], AnyCase] = key(
        "shaped",
        "What a step is credited with: the reward still to come, the whole sentence's, or that of "
        "the words so far.",
    )
    rollout_tokens: Annotated[Positive, AtMost(10_000)] = key(50, "The most tokens in a sample.")
    rollout_sentences: Positive = key(64, "The sentences sampled for one update.")

    def without_effect(self, given: Container[str]) -> set[str]:
        return set() if self.critic_epochs else {"critic_rate"}


class Rollout(NamedTuple):
    batch: Batch  # with the samples as its target
    mask: Tensor  # (B, T)
    returns: Tensor  # (B, T)
    rewards: Tensor  # (B,)


class ActorCritic(Stage):
    dropout = False  # or the policy that is scored would differ from the one that was sampled
    options: Reinforcement

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.reward, self._reward = self.options.reward, reward_of(config)

    def validation_reward(self) -> SentenceReward:
        return self._reward

    def plan(
        self, examples: Examples, rows: np.ndarray, random: np.random.Generator
    ) -> list[Update]:
        batches = examples.plan(None, self.options.rollout_sentences, rows)
        return [[batches[i]] for i in random.permutation(len(batches))]

    def roll_out(self, learner: Learner, rows: np.ndarray) -> Rollout:
        device, reward = learner.examples.device, self._reward
        batch = learner.examples.batch(rows, width_multiple(device))
        samples, lengths = learner.actor.sample(batch, self.options.rollout_tokens)
        samples = samples[:, : round_up(int(lengths.max()), width_multiple(device))]
        credited, rewards = np.zeros(samples.shape, np.float32), np.zeros(len(rows), np.float32)
        for i, (tokens, length) in enumerate(zip(samples.tolist(), lengths.tolist(), strict=True)):
            reference = learner.references[rows[i]]
            scores = token_scores(tokens[:length], reference, learner.codec, reward)
            credited[i, :length], rewards[i] = returns(scores, self.options.shaping), scores[-1]
        mask = torch.arange(samples.size(1), device=device) < lengths[:, None]
        sent = (torch.from_numpy(values).to(device) for values in (credited, rewards))
        return Rollout(batch._replace(target=samples), mask, *sent)

    def learn_from(
        self, rollout: Rollout, learner: Learner, optimizers: dict[str, Optimizer]
    ) -> Tensor:
        batch, mask, credited, rewards = rollout
        advantages = (credited - learner.helpers["critic"](batch)) * mask
        critic_loss = advantages.square().sum()
        optimizers["critic"].accumulate(critic_loss)
        advantages = advantages.detach()
        if "actor" in self.trains:
            # The advantage times each token's NLL is -(return - value) log p.
            actor_loss, surprise = learner.actor.loss(batch, mask, advantages)
            optimizers["actor"].accumulate(actor_loss)
        else:
            with torch.no_grad():
                fused = learner.actor.encode(batch)
                surprise = learner.actor.losses(fused, batch.target, mask).nll.sum()
        sums = [rewards, advantages, credited, credited.square(), mask, mask[:, 0]]
        return torch.stack([critic_loss.detach(), surprise, *(part.sum() for part in sums)])

    def begin(self, learner: Learner, optimizers: dict[str, Optimizer]) -> Learn:
        graphed = CudaGraphed(lambda rollout: self.learn_from(rollout, learner, optimizers))
        return lambda update: graphed([(self.roll_out(learner, rows),) for rows in update])

    def divisor(self, examples: Examples, update: Update) -> int:
        return sum(map(len, update))  # sampled lengths depend on the policy, and would bias it

    def summarize(self, sums: list[float]) -> Row:
        squared_error, surprise, reward, error, credited, credited_square, tokens, sentences = sums
        unexplained = squared_error / tokens - (error / tokens) ** 2
        variance = credited_square / tokens - (credited / tokens) ** 2
        return {
            "sampled_reward": 100 * reward / sentences,
            "critic_loss": squared_error / tokens,
            "explained_variance": 1 - unexplained / variance if variance > 0 else 0.0,
            "entropy": surprise / tokens,  # the mean -log p of samples estimates it
        }


class CriticWarmUp(ActorCritic):
    name = "critic"
    trains = ("critic",)

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.epochs = self.options.critic_epochs

    def settings(self) -> dict[str, Any]:
        return self.options.hashed(without={"joint_epochs", "joint_rate"})

    def rate(self, update: int, history: list[Row]) -> float:
        return self.options.critic_rate


class Joint(ActorCritic):
    name = "joint"
    trains = ("actor", "critic")

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.epochs = self.options.joint_epochs

    def settings(self) -> dict[str, Any]:
        return self.options.hashed(without={"critic_epochs", "critic_rate"})

    def rate(self, update: int, history: list[Row]) -> float:
        return self.options.joint_rate / 2 ** rises([-row["valid_reward"] for row in history])


class A2C(Objective):
    options = Reinforcement
    recipe = "a2c"
    epoch_keys = ("critic_epochs", "joint_epochs")

    def stages(self) -> list[Stage]:
        warm_up, joint = CriticWarmUp(self.config), Joint(self.config)
        return [warm_up, joint] if warm_up.epochs else [joint]

    def helpers(self, model: Model) -> dict[str, nn.Module]:
        critic = Critic(self.config, model.sizes, model.specials)
        critic.use_prepared(model.prepared)
        return {"critic": critic}

    def cost(self) -> float:
        return sum((1 + len(stage.trains)) * (stage.epochs or 0) for stage in self.stages())
