import pytest

from podpatch.install.template import render

NESTED = """\
{{- range $values.terms }}
  {{- if not .name }}
- none
  {{- else }}
- {{ toJson .name }}: {{ $values.a.port }}
  {{- end }}
{{- else }}
empty
{{- end }}
"""


def test_blocks_nest_and_each_has_its_own_else():
    assert render(NESTED, {"terms": [{"name": "no"}, {}], "a": {"port": 1}}) == '- "no": 1\n- none\n'
    assert render(NESTED, {}) == "empty\n"


def test_a_value_is_never_read_as_a_template():
    text = "{{ $values.b }}\n{{- end }}\\1"
    assert render("{{ $values.a }}", {"a": text, "b": "x"}) == text


@pytest.mark.parametrize(
    "template", ["{{ $values.a | quote }}", "{{ $values.typo }}", "{{- with $values.a }}", "{{- if $values.a }}\n"]
)
def test_what_only_helm_could_render_is_an_error(template):
    with pytest.raises(ValueError, match=r"\{\{"):
        render(template, {"a": 1})
