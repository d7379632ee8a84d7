"""Rewards for `llmmt align`: metrics and users' functions, mixed, with degenerate outputs last."""

from llmmt.metrics.rewards.mix import Reward, Rewarded
from llmmt.metrics.rewards.parts import Group
from llmmt.metrics.rewards.settings import RewardSettings

__all__ = ["Group", "Reward", "RewardSettings", "Rewarded"]
