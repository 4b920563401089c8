"""Corpora, training, personalization, the service and evaluation."""
