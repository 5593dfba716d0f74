"""Writes daemonset.yaml, and the chart's copies of the fixed objects: python -m tools.install_files

A chart must hold its templates, and a kustomization its resources, so these can't be links. Tests hold them equal.
"""

from pathlib import Path

from podpatch.install.objects import install_yaml
from podpatch.install.settings import Settings
from podpatch.names import STARTUP_TAINT
from podpatch.node.patch_files import read_sources

ROOT = Path(__file__).parents[1]


def main() -> None:
    example = install_yaml(read_sources([ROOT / "examples/faster-sync.yaml"]), Settings())
    for name in ("daemonset.yaml", "examples/deploy/kustomize/podpatch.yaml"):
        (ROOT / name).write_text(example)
    for fixed in (ROOT / "agent/podpatch/install/fixed").glob("*.yaml"):
        condition = ".Values.namespace.create" if fixed.stem == "namespace" else "not .Values.relay.only"
        template = "{{- if " + condition + " }}\n" + fixed.read_text() + "{{- end }}\n"
        template = template.replace(STARTUP_TAINT, '{{ .Values.startupTaint | default "' + STARTUP_TAINT + '" }}')
        (ROOT / "chart/templates" / fixed.name).write_text(template)


if __name__ == "__main__":
    main()
