"""Multimodal machine translation: data, models, training and evaluation."""

from mmt.moved import keep_released_imports

keep_released_imports()
