"""Every patch that the project shows is run, and agrees with the schema that it prints."""

import json
import re
import textwrap

import jsonschema
import pytest
from click.testing import CliRunner

from podpatch.cli import main
from podpatch.manifest.yaml import read_documents
from podpatch.node.patch_files import read_sources
from podpatch.patch.document import load_patches
from podpatch.patch.lint import patch_warnings
from podpatch.patch.render import render
from podpatch.patch.schema import HEALTH_KEYS, PATCH_KEYS
from podpatch.patch.source import Source
from tests.patch.samples import API_SERVER, ETCD, GKE, ROOT, control_plane, flags, patched

BASES = [GKE, API_SERVER, ETCD, control_plane("kube-scheduler"), control_plane("kube-controller-manager")]


def shown_patches():
    yield from (Source(path.name, path.read_text()) for path in sorted(ROOT.glob("examples/*.yaml")))
    for page in sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")]):
        for number, block in enumerate(re.findall(r"```yaml\n(.*?)^ *```", page.read_text(), re.S | re.M)):
            text = textwrap.dedent(block)
            if kubeadms := re.match(r"# (\S+\+\w+\.yaml)\n", text):
                yield Source(kubeadms[1], text)
            elif re.search(r"^(apiVersion: podpatch/|pod:|flags:|merge:)", text, re.M):
                yield Source(f"{page.stem}-{number}.yaml", text)


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(CliRunner().invoke(main, ["schema"]).stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


@pytest.mark.parametrize("source", list(shown_patches()), ids=lambda source: source.name)
def test_a_shown_patch_does_what_it_says(source, validator):
    patches = load_patches([source])
    patch_warnings(patches)
    for patch in patches:
        (base,) = [base for base in BASES if base.name == patch.pod]
        removed = [name for name, value in patch.flags.items() if value is None and name not in flags(base)]
        for name in removed:  # so that there is something to remove
            base = patched(f"flags: {{{name}: true}}", base=base).manifest
        result = render(base, [patch])
        assert not flags(result.manifest).keys() & removed
        assert result.applied == (patch,)
        assert result.manifest.data != base.data or result.mode
        for name, value in patch.flags.items():
            assert not isinstance(value, str) or flags(result.manifest)[name] == [value]
        if not patch.kubeadm:
            validator.validate(patch.document.value)


def test_the_examples_go_together():
    patches = load_patches(read_sources([ROOT / "examples"]))
    patch_warnings(patches)
    assert {patch for base in BASES for patch in render(base, patches).applied} == set(patches)


def test_the_schema_has_the_keys_that_are_read(validator):
    assert list(validator.schema["properties"]) == list(PATCH_KEYS)
    assert list(validator.schema["properties"]["health"]["properties"]) == list(HEALTH_KEYS)


@pytest.mark.parametrize(
    "body", ["flgs: {}", "flags: [a]", "mode: '0999'", "health: {soak: 5}", "jsonPatch: [{op: add, path: /a}]"]
)
def test_the_schema_refuses_mistakes(body, validator):
    (document,) = read_documents(f"apiVersion: podpatch/v1\npod: a\n{body}", "a.yaml")
    assert not validator.is_valid(document.value)
