"""Multimodal machine translation: data, models, training and evaluation."""
