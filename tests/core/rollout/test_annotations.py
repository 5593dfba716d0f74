import json
from pathlib import Path

import pytest
from podpatch.core.rollout.stage_progress import MAX_ROLLOUTS_BYTES, StageProgress, read_rollouts, write_rollouts
from podpatch.core.rollout.switch import switch_for
from podpatch.core.rollout.verdicts import (
    MAX_VERDICTS_BYTES,
    CanaryAttempt,
    ChangeStatus,
    Verdict,
    after_retry,
    read_verdicts,
    write_verdicts,
)

from podpatch.core.cluster_view import Switch
from podpatch.core.report import NodeReport, Outcome, Override, PodReport, State
from podpatch.core.rollout.annotations import sources_digest
from podpatch.core.rollout.report_annotation import MAX_REPORT_BYTES, ReportAnnotation, read_report, write_report
from podpatch.names import (
    REPORT_ANNOTATION,
    RETRIES_ANNOTATION,
    ROLLOUTS_ANNOTATION,
    SWITCH_ANNOTATION,
    VERDICTS_ANNOTATION,
)
from podpatch.patch.source import Source

SAMPLES = Path(__file__).parents[2] / "fixtures" / "annotations-v1"
REPORT = (SAMPLES / "report-v1.json").read_text().strip()
VERDICTS = (SAMPLES / "verdicts-v1.json").read_text().strip()
GARBAGE = ["", "{", "null", "[]", "7", "{}", '{"version":"1"}', "[" * 100_000, "\ud800", '{"version":1,"report":[]}']
GARBAGE += ['{"version":1,"report":{"pods":[7]},"changes":7}', '{"version":1,"report":{"switch":7},"changes":{"a":7}}']


def verdict(*results):
    return Verdict(attempts=tuple(CanaryAttempt(node=f"n{index}", result=it) for index, it in enumerate(results)))


def test_first_report_format_is_still_read_and_written():
    annotation = read_report({REPORT_ANNOTATION: REPORT})
    (pod,) = annotation.report.pods
    assert (annotation.boot_id[:8], pod.state, pod.outcome) == ("5d0c6c0e", State.ROLLED_BACK, Outcome.CRASHED)
    assert json.loads(write_report(annotation)) == json.loads(REPORT)


def test_first_verdicts_format_is_still_read_and_written():
    verdicts = read_verdicts({VERDICTS_ANNOTATION: VERDICTS})
    assert [it.status for it in verdicts.values()] == [
        ChangeStatus.PASSED,
        ChangeStatus.FAILED,
        ChangeStatus.IN_PROGRESS,
    ]
    assert write_verdicts(verdicts) == VERDICTS


def test_digest_of_patch_files_never_changes():
    assert sources_digest([Source("a.yaml", "pod: x\n")]) == "fddf6f21362e"


@pytest.mark.parametrize("text", GARBAGE, ids=lambda text: ascii(text[:30]))
def test_garbage_reads_as_nothing(text):
    assert read_report({REPORT_ANNOTATION: text}) is None
    assert read_verdicts({VERDICTS_ANNOTATION: text}) == {}


def test_unknown_fields_are_ignored():
    report, verdicts = (text.replace('"pod":', '"colour":[1],"pod":') for text in (REPORT, VERDICTS))
    assert read_report({REPORT_ANNOTATION: report}) == read_report({REPORT_ANNOTATION: REPORT})
    assert write_verdicts(read_verdicts({VERDICTS_ANNOTATION: verdicts})) == VERDICTS


@pytest.mark.parametrize(("old", "new"), [("rolled-back", "levitating"), ('"version":1', '"version":2')])
def test_report_of_a_newer_release_is_a_problem_and_never_a_success(old, new):
    report = read_report({REPORT_ANNOTATION: REPORT.replace(old, new)}).report
    assert report.pods == ()
    assert "newer podpatch" in report.problem


def test_unknown_outcome_keeps_the_rest_of_the_report():
    (pod,) = read_report({REPORT_ANNOTATION: REPORT.replace('"crashed"', '"melted"')}).report.pods
    assert (pod.state, pod.outcome) == (State.ROLLED_BACK, None)


def test_verdicts_of_a_newer_release_are_told_from_none():
    assert read_verdicts({VERDICTS_ANNOTATION: '{"version":2}'}) is None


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


def test_stages_are_bounded_and_garbage_starts_at_the_first():
    text = write_rollouts({f"{number:012}": StageProgress(stage=1) for number in range(999)})
    assert len(text) <= MAX_ROLLOUTS_BYTES
    assert read_rollouts({ROLLOUTS_ANNOTATION: text})["000000000998"].stage == 1
    for garbage in [*GARBAGE, '{"version":1,"rollouts":{"a":{"stage":-1}}}']:
        assert read_rollouts({ROLLOUTS_ANNOTATION: garbage}) == {}


def test_oldest_verdicts_make_room():
    text = write_verdicts({f"{number:012}": verdict("passed") for number in range(1000)})
    kept = [int(key) for key in read_verdicts({VERDICTS_ANNOTATION: text})]
    assert len(text) <= MAX_VERDICTS_BYTES
    assert len(kept) > 50
    assert kept == list(range(1000 - len(kept), 1000))


@pytest.mark.parametrize(
    ("results", "status"),
    [
        ("", "untried"),
        ("trying", "in-progress"),
        ("rolling-back", "in-progress"),
        ("passed", "passed"),
        ("crashed", "failed"),
        ("broke-check", "failed"),
        ("not-recovered", "failed"),
        ("unhealthy", "untried"),
        ("lost trying", "in-progress"),
        ("lost lost", "failed"),
        ("not-started melted", "failed"),
        ("unhealthy passed", "passed"),
        ("unhealthy passed crashed", "passed"),
        ("passed crashed unhealthy", "failed"),
        ("crashed passed", "failed"),
    ],
)
def test_status(results, status):
    assert verdict(*results.split()).status == status


def test_retry_deletes_failures_and_overturned_passes_and_raises_the_counter():
    before = {"a": "crashed", "b": "passed crashed", "c": "passed crashed crashed", "d": "lost trying"}
    text = write_verdicts({key: verdict(*results.split()) for key, results in before.items()})
    after = after_retry({VERDICTS_ANNOTATION: text, RETRIES_ANNOTATION: "4"})
    results = {key: [attempt.result for attempt in it.attempts] for key, it in read_verdicts(after).items()}
    assert (results, after[RETRIES_ANNOTATION]) == ({"b": ["passed"], "d": ["trying"]}, "5")


@pytest.mark.parametrize(
    ("node", "lease", "switch"),
    [
        ("", "", Switch.RUN),
        ("run", "pause", Switch.PAUSE),
        (" Revert\n", "pause", Switch.REVERT),
        ("pause", "uninstall", Switch.UNINSTALL),
        ("stop", "", Switch.PAUSE),
    ],
)
def test_stronger_switch_wins_and_an_unknown_one_pauses(node, lease, switch):
    assert switch_for({SWITCH_ANNOTATION: node}, {SWITCH_ANNOTATION: lease}) == switch
