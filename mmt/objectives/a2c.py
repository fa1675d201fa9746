"""Qian et al.'s advantage actor-critic (A2C), which follows likelihood training.

The *actor* is the translation model. It samples a translation of each sentence, which is called a
*rollout*, and a reward such as BLEU scores that against the reference. Each token is credited with
a *return*, which is its part of the reward. The *critic* is a second network that learns to predict
each return. The *advantage* is the return less that prediction, and the actor makes a token more
likely in proportion to it. An optional stage trains the critic alone, and then both train jointly.

A *stage* is a run of epochs with one loss. The trainer calls the stages' methods, which `Stage` in
`base.py` explains. In shapes, B is the number of sentences and T that of target tokens.
"""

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
    """A second copy of the translation network, which gives one number for each token."""

    def __init__(self, config: Config, sizes: Sizes, specials: Specials = FAIRSEQ) -> None:
        super().__init__(config, sizes, "critic", specials)
        self.value = nn.Linear(self.backbone.width, 1)
        # Returns lie within about one of zero, so the usual random head would swamp them at first.
        nn.init.zeros_(self.value.bias)
        nn.init.normal_(self.value.weight, std=0.1 / self.backbone.width**0.5)

    def forward(self, batch: Batch) -> Tensor:
        """Predict the (B, T) return that is expected before each target token is chosen."""
        fused = self.encode(batch)
        values = self.value(self.decode(fused, batch.target))[..., 0]
        return mixture.mix_values(values, fused.log_prior)


def token_scores(
    tokens: list[int], reference: str, codec: Codec, reward: SentenceReward
) -> np.ndarray:
    """Return the reward of a sample's prefix after each of its tokens.

    The reward is defined on words, so a part of a word earns nothing until the word is complete.
    """
    words_by_last_token = codec.words(tokens)
    words = list(words_by_last_token.values())
    if tokens[-1] == codec.specials.end:
        words.append(END_WORD)
    score_by_word_count = np.array(reward.prefixes(words, reference))  # from no words to all

    positions = np.arange(len(tokens))
    complete_words = np.searchsorted(list(words_by_last_token), positions, side="right")
    # The last token gets the whole score, with the end or with a word that was cut off.
    complete_words[-1] = len(score_by_word_count) - 1
    return score_by_word_count[complete_words]


def returns(scores: np.ndarray, shaping: str) -> np.ndarray:
    """Turn the score after each token into the return that the token is credited with.

    The setting `shaping` chooses among the gain still to come (`shaped`), the final score
    (`terminal`), and the score so far (`prefix`).
    """
    if shaping == "shaped":
        # The gains that are still to come sum to the final score less the present one.
        scores_before = np.concatenate([[0], scores[:-1]])
        return scores[-1] - scores_before
    if shaping == "terminal":
        return np.full_like(scores, scores[-1])
    return scores  # for `prefix`


class Reinforcement(Options):
    """The keys of A2C. The defaults are Qian et al.'s recipe."""

    critic_epochs: Count = key(0, "The epochs that train only the critic, before the joint ones.")
    joint_epochs: Positive = key(20, "The epochs that train the model and the critic together.")
    critic_rate: Rate = key(1e-3, "The learning rate while only the critic trains.")
    joint_rate: Rate = key(
        1e-4, "The learning rate of the joint epochs. It halves when the validation reward falls."
    )
    reward: str = key(
        "bleu", "The score that a sampled translation earns. Ours can be summed: 0.5*bleu+0.5*chrf."
    )
    shaping: Annotated[Literal["shaped", "terminal", "prefix"], AnyCase] = key(
        "shaped",
        "What a token is credited with: the reward that is still to come (shaped), the whole "
        "sentence's (terminal), or that of the words so far (prefix).",
    )
    rollout_tokens: Annotated[Positive, AtMost(10_000)] = key(
        50, "The most tokens in a sampled translation."
    )
    rollout_sentences: Positive = key(64, "The number of sentences sampled for one update.")

    def without_effect(self, typed_keys: Container[str]) -> set[str]:
        """Return `critic_rate` if no epoch trains the critic alone, so that the user is warned."""
        return set() if self.critic_epochs else {"critic_rate"}


class Rollout(NamedTuple):
    """A batch of sampled translations, with what they earned."""

    batch: Batch  # with the samples as its target
    mask: Tensor  # (B, T), true at sampled tokens
    returns: Tensor  # (B, T)
    rewards: Tensor  # (B,), of each whole sample


class _Totals(NamedTuple):
    """An epoch's sums, in the order in which `ActorCritic.learn_from` stacks them."""

    critic_loss: float  # the sum of the squared advantages
    sample_nll: float
    rewards: float
    advantages: float
    returns: float
    squared_returns: float
    tokens: float
    sentences: float


class ActorCritic(Stage):
    """What A2C's two stages share. They differ in whether the actor is among what they train."""

    dropout = False  # or the policy that is scored would differ from the one that was sampled
    options: Reinforcement

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.reward = self.options.reward
        self._reward = reward_of(config)

    def validation_reward(self) -> SentenceReward:
        """Return the reward of training, so that validation measures the same one."""
        return self._reward

    def plan(
        self, examples: Examples, rows: np.ndarray, random: np.random.Generator
    ) -> list[Update]:
        """Form batches of `rollout_sentences`, and give each update one, in random order."""
        batches = examples.plan(None, self.options.rollout_sentences, rows)
        return [[batches[index]] for index in random.permutation(len(batches))]

    def roll_out(self, learner: Learner, rows: np.ndarray) -> Rollout:
        """Sample a translation of each of these training sentences, and score its tokens."""
        device = learner.examples.device
        padded_to = width_multiple(device)
        batch = learner.examples.batch(rows, padded_to)
        samples, lengths = learner.actor.sample(batch, self.options.rollout_tokens)
        samples = samples[:, : round_up(int(lengths.max()), padded_to)]

        # Rewards are computed from words, and so on the CPU.
        token_returns = np.zeros(samples.shape, np.float32)
        rewards = np.zeros(len(rows), np.float32)
        sampled = zip(samples.tolist(), lengths.tolist(), strict=True)
        for index, (tokens, length) in enumerate(sampled):
            reference = learner.references[rows[index]]
            scores = token_scores(tokens[:length], reference, learner.codec, self._reward)
            token_returns[index, :length] = returns(scores, self.options.shaping)
            rewards[index] = scores[-1]

        return Rollout(
            batch=batch._replace(target=samples),
            mask=torch.arange(samples.size(1), device=device) < lengths[:, None],
            returns=torch.from_numpy(token_returns).to(device),
            rewards=torch.from_numpy(rewards).to(device),
        )

    def learn_from(
        self, rollout: Rollout, learner: Learner, optimizers: dict[str, Optimizer]
    ) -> Tensor:
        """Accumulate the gradients of one rollout, and return the sums that `_Totals` names.

        The critic always learns. The actor learns only if this stage trains it.
        """
        batch = rollout.batch
        mask = rollout.mask
        predicted_returns = learner.helpers["critic"](batch)
        advantages = (rollout.returns - predicted_returns) * mask
        critic_loss = advantages.square().sum()
        optimizers["critic"].accumulate(critic_loss)

        advantages = advantages.detach()
        if "actor" in self.trains:
            # The advantage times each token's NLL is -(return - value) log p.
            actor_loss, sample_nll = learner.actor.loss(batch, mask, advantages)
            optimizers["actor"].accumulate(actor_loss)
        else:
            with torch.no_grad():  # The samples' NLL is only wanted for the log.
                fused = learner.actor.encode(batch)
                sample_nll = learner.actor.losses(fused, batch.target, mask).nll.sum()

        return torch.stack(
            [
                critic_loss.detach(),
                sample_nll,
                rollout.rewards.sum(),
                advantages.sum(),
                rollout.returns.sum(),
                rollout.returns.square().sum(),
                mask.sum(),  # the tokens
                mask[:, 0].sum(),  # the sentences
            ]
        )

    def begin(self, learner: Learner, optimizers: dict[str, Optimizer]) -> Learn:
        """Return the function that samples one update's rollouts and learns from them."""

        def learn_from_rollout(rollout: Rollout) -> Tensor:
            """Accumulate one rollout's gradients, and return its sums for the log.

            A CUDA graph's arguments must be tensors, so the networks and optimizers are bound here.
            """
            return self.learn_from(rollout, learner, optimizers)

        # Sampling stays outside the CUDA graph, since its length and its rewards need the CPU.
        graphed_step = CudaGraphed(learn_from_rollout)

        def learn(update: Update) -> Tensor:
            # The step runs once for each tuple of arguments, and its results are summed.
            return graphed_step([(self.roll_out(learner, rows),) for rows in update])

        return learn

    def divisor(self, examples: Examples, update: Update) -> int:
        """Count the update's sentences, by which the trainer divides its summed loss.

        The number of tokens would bias the gradient, since it depends on the policy.
        """
        return sum(len(rows) for rows in update)

    def summarize(self, sums: list[float]) -> Row:
        """Turn the totals of `learn_from` into the epoch's reward, entropy and critic's fit.

        In the log, these show whether the reward rises, whether the policy collapses, and whether
        the critic predicts the returns. The reward is scaled to run from 0 to 100, as BLEU does.
        """
        totals = _Totals(*sums)
        tokens = totals.tokens
        # An advantage is also the error of the critic's prediction.
        error_variance = totals.critic_loss / tokens - (totals.advantages / tokens) ** 2
        return_variance = totals.squared_returns / tokens - (totals.returns / tokens) ** 2
        explained_variance = 1 - error_variance / return_variance if return_variance > 0 else 0.0
        return {
            "sampled_reward": 100 * totals.rewards / totals.sentences,
            "critic_loss": totals.critic_loss / tokens,
            "explained_variance": explained_variance,
            "entropy": totals.sample_nll / tokens,  # The samples' mean -log p estimates it.
        }


class CriticWarmUp(ActorCritic):
    """Trains the critic alone, so that the actor's first updates have sound advantages."""

    name = "critic"
    trains = ("critic",)

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.epochs = self.options.critic_epochs

    def settings(self) -> dict[str, Any]:
        """Return the settings for this stage's id, without those that only `Joint` reads.

        Runs that differ only in the joint stage can then share one trained warm-up.
        """
        return self.options.hashed(without={"joint_epochs", "joint_rate"})

    def rate(self, update: int, history: list[Row]) -> float:
        return self.options.critic_rate


class Joint(ActorCritic):
    """Trains the actor and the critic together."""

    name = "joint"
    trains = ("actor", "critic")

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.epochs = self.options.joint_epochs

    def settings(self) -> dict[str, Any]:
        """Return the settings for this stage's id, without those that only the warm-up reads."""
        return self.options.hashed(without={"critic_epochs", "critic_rate"})

    def rate(self, update: int, history: list[Row]) -> float:
        """Return `joint_rate`, halved once for each epoch in which the validation reward fell."""
        falls = rises([-row["valid_reward"] for row in history])
        return self.options.joint_rate / 2**falls


class A2C(Objective):
    """Likelihood training, then any warm-up of the critic, and then joint training."""

    options = Reinforcement
    recipe = "a2c"
    epoch_keys = ("critic_epochs", "joint_epochs")

    def stages(self) -> list[Stage]:
        """List the stages that follow likelihood training. A warm-up of no epochs is left out."""
        warm_up = CriticWarmUp(self.config)
        joint = Joint(self.config)
        return [warm_up, joint] if warm_up.epochs else [joint]

    def helpers(self, model: Model) -> dict[str, nn.Module]:
        """Build the critic. It shares what the actor prepared, such as a pool of images."""
        critic = Critic(self.config, model.sizes, model.specials)
        critic.use_prepared(model.prepared)
        return {"critic": critic}

    def cost(self) -> float:
        """Estimate the time of these stages, in epochs of likelihood training.

        Each epoch counts once for its sampling, and once more for each network that it trains. The
        longest runs of an experiment are started first.
        """
        return sum((1 + len(stage.trains)) * (stage.epochs or 0) for stage in self.stages())
