"""Flag edits on the containers of public manifests, where a collection of them lies beside the repository."""

import pytest

from podpatch.errors import Refusal
from podpatch.manifest.pod import read_manifest
from podpatch.patch.flags import edit_flags, read_flags
from tests.corpus import CORPUS, needs_corpus

FILES = sorted(path for path in CORPUS.glob("manifests/*") if path.suffix != ".tsv")

pytestmark = needs_corpus


def line_of(container):
    return " ".join([*container.get("command", ()), *container.get("args", ())])


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_each_edit_changes_only_its_own_words(path):
    for container in read_manifest(path.read_bytes(), path.name).pod["spec"]["containers"]:
        if not line_of(container):
            with pytest.raises(Refusal, match="no command or args"):
                read_flags(container)
            continue
        before = read_flags(container)
        assert edit_flags(container, {name: tuple(values) for name, values in before.items()}, {}) == container

        added = edit_flags(container, {"brand-new": "xyz"}, {})
        assert line_of(added).replace(" --brand-new=xyz", "").replace(" --brand-new xyz", "") == line_of(container)
        assert read_flags(added) == before | {"brand-new": ["xyz"]}
        assert edit_flags(added, {"brand-new": None}, {}) == container

        for name in [name for name, values in before.items() if len(values) == 1][:1]:
            changed = edit_flags(container, {name: "xyz"}, {})
            assert line_of(changed).replace("xyz", before[name][0]) == line_of(container)
            removed = edit_flags(added, {name: None}, {})
            assert read_flags(removed).keys() == before.keys() - {name} | {"brand-new"}
