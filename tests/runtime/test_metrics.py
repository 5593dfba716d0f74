from prometheus_client.parser import text_string_to_metric_families

from podpatch import __version__
from podpatch.core.report import NodeReport, PodReport, State
from podpatch.runtime.metrics import metrics_page


def samples(page):
    families = text_string_to_metric_families(page.decode())
    return {(it.name, *sorted(it.labels.values())): it.value for family in families for it in family.samples}


def test_page_holds_the_promised_series():
    pod = PodReport(pod="a", state=State.CONTESTED, healthy=True, repairs=10, rollbacks=2, gap_seconds=1.5)
    assert samples(metrics_page(NodeReport(pods=(pod,)), tainted=True)) == {
        ("podpatch_build_info", __version__): 1,
        ("podpatch_ready",): 0,
        ("podpatch_problem",): 0,
        ("podpatch_gated",): 1,
        ("podpatch_state", "a", "contested"): 1,
        ("podpatch_healthy", "a"): 1,
        ("podpatch_check_failing", "a"): 0,
        ("podpatch_pod_restarts", "a"): 0,
        ("podpatch_contested", "a"): 1,
        ("podpatch_repairs_total", "a"): 10,
        ("podpatch_rollbacks_total", "a"): 2,
        ("podpatch_handover_gap_seconds", "a"): 1.5,
    }


def test_what_is_not_known_has_no_series():
    names = {
        name for name, *_ in samples(metrics_page(NodeReport(pods=(PodReport(pod="a", state=State.WAITING),)), False))
    }
    assert not names & {"podpatch_healthy", "podpatch_handover_gap_seconds"}


def test_page_quotes_nothing_and_a_name_stays_a_label():
    pod = PodReport(pod='a"} 1\nforged{x="\\', state=State.FAILED, reason="secret", log_tail="secret")
    page = metrics_page(NodeReport(pods=(pod,), problem="secret"), tainted=False)
    assert b"secret" not in page
    assert samples(page)["podpatch_state", pod.pod, "failed"] == 1
