import json
from pathlib import Path

import pytest

from podpatch.core.digest import NO_PATCHES, digest_of, is_valid
from podpatch.core.report import NodeReport, Outcome, Override, PodReport, State
from podpatch.core.rollout.annotations import sources_digest
from podpatch.core.rollout.ledger import Ledger, Rollout, read_ledger, write_ledger
from podpatch.core.rollout.report_annotation import MAX_REPORT_BYTES, ReportAnnotation, read_report, write_report
from podpatch.errors import Refusal
from podpatch.names import LEDGER_ANNOTATION, REPORT_ANNOTATION
from podpatch.patch.source import Source

SAMPLES = Path(__file__).parents[2] / "fixtures" / "annotations-v1"
REPORT = (SAMPLES / "report-v1.json").read_text().strip()
GARBAGE = ["", "{", "null", "[]", "7", "{}", '{"version":"1"}', "[" * 100_000, "\ud800", '{"version":1,"report":[]}']
GARBAGE += ['{"version":1,"report":{"pods":[7]},"changes":7}', '{"version":1,"report":{"switch":7},"changes":{"a":7}}']


def test_first_report_format_is_still_read_and_written():
    annotation = read_report({REPORT_ANNOTATION: REPORT})
    (pod,) = annotation.report.pods
    assert (annotation.boot_id[:8], pod.state, pod.outcome) == ("5d0c6c0e", State.ROLLED_BACK, Outcome.CRASHED)
    assert json.loads(write_report(annotation)) == json.loads(REPORT)


def test_digest_of_patch_files_never_changes():
    assert sources_digest([Source("a.yaml", "pod: x\n")]) == "fddf6f21362e"


@pytest.mark.parametrize("text", GARBAGE, ids=lambda text: ascii(text[:30]))
def test_garbage_reads_as_nothing(text):
    assert read_report({REPORT_ANNOTATION: text}) is None
    assert read_ledger({LEDGER_ANNOTATION: text}) in (None, Ledger())


def test_unknown_fields_are_ignored():
    report = REPORT.replace('"pod":', '"colour":[1],"pod":')
    assert read_report({REPORT_ANNOTATION: report}) == read_report({REPORT_ANNOTATION: REPORT})
    ledger = Ledger(rollouts=(Rollout(digest="a"),))
    assert read_ledger({LEDGER_ANNOTATION: write_ledger(ledger).replace('"digest"', '"colour":1,"digest"')}) == ledger


def test_the_ledger_of_a_newer_release_is_told_from_none():
    with pytest.raises(Refusal, match="newer podpatch"):
        read_ledger({LEDGER_ANNOTATION: '{"version":2}'})


def test_the_digest_in_the_ledger_never_changes_and_counts_only_what_patches_do():
    def patch(body, name="a.yaml"):
        return Source(name, f"apiVersion: podpatch/v1\npod: kube-proxy\n{body}\n")

    level, period = "flags: {v: 3}", "flags: {iptables-min-sync-period: 2s}"
    assert digest_of((patch(level),)) == "5f2a6ca09292"
    renamed = (patch(period), patch(f"# why\n{level}", "z.yaml"))
    assert digest_of((patch(level), patch(period, "b.yaml"))) == digest_of(renamed)
    assert digest_of((patch(f"{level}\nnodes: pool=a"),)) not in (digest_of((patch(level),)), NO_PATCHES)
    assert (digest_of(()), is_valid(digest_of((patch("flags: ["),)))) == (NO_PATCHES, False)


@pytest.mark.parametrize(("old", "new"), [("rolled-back", "levitating"), ('"version":1', '"version":2')])
def test_report_of_a_newer_release_is_a_problem_and_never_a_success(old, new):
    report = read_report({REPORT_ANNOTATION: REPORT.replace(old, new)}).report
    assert report.pods == ()
    assert "newer podpatch" in report.problem


def test_unknown_outcome_keeps_the_rest_of_the_report():
    (pod,) = read_report({REPORT_ANNOTATION: REPORT.replace('"crashed"', '"melted"')}).report.pods
    assert (pod.state, pod.outcome) == (State.ROLLED_BACK, None)


@pytest.mark.parametrize("pods", [1, 10, 60])
def test_report_is_bounded_and_keeps_both_ends_of_the_log_tail(pods):
    pod = PodReport(pod="p", state=State.FAILED, reason="é\ud800" * 900, log_tail=f"first {'x' * 9000} last")
    text = write_report(ReportAnnotation(report=NodeReport(pods=(pod,) * pods)))
    report = read_report({REPORT_ANNOTATION: text}).report
    assert len(text.encode()) <= MAX_REPORT_BYTES
    assert report.pods[0].log_tail.split()[::4] == ["first", "last"]
    assert bool(report.problem) == (len(report.pods) < pods) == (pods == 60)


@pytest.mark.parametrize(("overrides", "kept"), [(8, 8), (500, 20)])
def test_overrides_are_clipped_after_all_other_text_and_say_how_many_are_missing(overrides, kept):
    many = tuple(Override(field=f"--flag-{number}", running="v" * 390, patch="p") for number in range(overrides))
    texts = {"reason": "r" * 9000, "change_summary": ("s" * 9000,) * 50, "desired_patches": ("d" * 9000,) * 50}
    pod = PodReport(pod="p", state=State.PATCHED, overrides=many, **texts)
    text = write_report(ReportAnnotation(report=NodeReport(pods=(pod,))))
    (pod,) = read_report({REPORT_ANNOTATION: text}).report.pods
    assert len(text.encode()) <= MAX_REPORT_BYTES
    assert pod.overrides == many or pod.overrides[kept:] == (Override(field="... and 480 more"),)
    assert (pod.overrides == many) == (overrides == kept)
