"""Writes daemonset.yaml and the chart's templates and alert rules: python -m tools.install_files

A chart must contain its templates, and a kustomization its resources, so these are copies. A test finds a stale one.
"""

from pathlib import Path

from podpatch.install.objects import install_yaml
from podpatch.install.settings import InstallSettings
from podpatch.node.patch_files import read_sources

ROOT = Path(__file__).parents[1]
TEMPLATES = "agent/podpatch/install/templates"
HEADER = (
    "{{- /* Copied from " + TEMPLATES + " by `make generate`. Edit it there. */}}\n"
    '{{- $values := deepCopy .Values }}{{ include "podpatch.deriveValues" $values }}\n'
)


def generated_files() -> dict[str, str]:
    example = install_yaml(read_sources([ROOT / "examples/faster-sync.yaml"]), InstallSettings())
    chart = {f"chart/templates/{it.name}": HEADER + it.read_text() for it in (ROOT / TEMPLATES).glob("*.yaml")}
    chart["chart/files/alerts.yaml"] = (ROOT / "examples/deploy/alerts.yaml").read_text()
    return {"daemonset.yaml": example, "examples/deploy/kustomize/podpatch.yaml": example, **chart}


if __name__ == "__main__":
    for name, text in generated_files().items():
        (ROOT / name).write_text(text)
