"""Importers that convert published corpora to manifests."""

from cloud_trainer.corpora.importers.convert import IMPORTERS, ImportReport, import_corpus

__all__ = ["IMPORTERS", "ImportReport", "import_corpus"]
