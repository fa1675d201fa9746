"""P2's advantage actor-critic: an optional warm-up of the critic, then joint training."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmt.config import Config
from mmt.data.batching import Batch, Examples, round_up
from mmt.objectives.base import Learn, Learner, Row, Stage, Update, rises
from mmt.objectives.shaping import returns, token_scores
from mmt.scoring.rewards import Reward
from mmt.speed.optimizer import Optimizer
from mmt.speed.replay import Replayed, width_multiple


class Rollout(NamedTuple):
    batch: Batch  # with the samples as its target
    mask: Tensor  # (B, T)
    returns: Tensor  # (B, T)
    rewards: Tensor  # (B,)


class ActorCritic(Stage):
    dropout = False  # or the policy that is scored would differ from the one that was sampled
    reward: str

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        assert config.reinforcement is not None
        self.options = config.reinforcement
        self.reward = self.options.reward

    def plan(
        self, examples: Examples, rows: np.ndarray, random: np.random.Generator
    ) -> list[Update]:
        batches = examples.plan(None, self.options.rollout_sentences, rows)
        return [[batches[i]] for i in random.permutation(len(batches))]

    def roll_out(self, learner: Learner, rows: np.ndarray) -> Rollout:
        device, reward = learner.examples.device, Reward(self.reward)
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
        assert learner.critic is not None
        batch, mask, credited, rewards = rollout
        advantages = (credited - learner.critic(batch)) * mask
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
        replayed = Replayed(lambda rollout: self.learn_from(rollout, learner, optimizers))
        return lambda update: replayed([(self.roll_out(learner, rows),) for rows in update])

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
