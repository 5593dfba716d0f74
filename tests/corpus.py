"""Public manifests and test vectors, which are not the project's to distribute. Tests that read them skip without."""

from pathlib import Path

import pytest

CORPUS = Path(__file__).parents[2] / "shared/corpus"
needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason="the corpus of public samples is not beside the checkout")
