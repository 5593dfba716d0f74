import threading
from contextlib import nullcontext
from types import SimpleNamespace

import msgspec

from podpatch.cluster.agent import services
from podpatch.cluster.agent.services import SAMPLE_SIZE, Service, ServiceLister, sample
from podpatch.cluster.transport.errors import NoCluster, NoRights
from podpatch.core.network import ServicePort


def service(name, *ports, namespace="default", ip="10.96.0.5"):
    body = {"metadata": {"name": name, "namespace": namespace}, "spec": {"clusterIP": ip, "ports": ports}}
    return msgspec.convert(body, Service)


WEB = service("web", {"port": 53, "protocol": "UDP", "nodePort": 30053}, {"port": 80, "nodePort": 30080})


def test_only_tcp_ports_that_kube_proxy_routes_to_pods_are_sampled():
    others = [
        service("kubernetes", {"port": 443}),
        service("headless", {"port": 80}, ip="None"),
        service("external-name", ip=""),
        service("udp", {"port": 53, "protocol": "UDP"}),
    ]
    assert sample([*others, WEB]) == (ServicePort("default/web", 30080), ServicePort("default/web", 80, "10.96.0.5"))


def test_the_sample_is_small_and_spread_over_the_namespaces():
    many = [service(f"s{n}", {"port": 80}, namespace=f"team-{n // 50}") for n in range(400)]
    assert len({it.service.partition("/")[0] for it in sample(many)}) == len(sample(many)) == SAMPLE_SIZE


def listed(*answers):
    answers, woken = list(answers), threading.Event()

    def list_services(*_, **__):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    lister = ServiceLister(lambda: nullcontext(SimpleNamespace(list=list_services)), woken.set)
    assert lister.ports(wanted=False) == ()
    lister.ports(wanted=True)
    assert woken.wait(30)
    return lister.ports(wanted=True)


def test_a_list_that_fails_is_tried_again(monkeypatch):
    monkeypatch.setattr(services, "RETRY_SECONDS", 0)
    assert listed(NoCluster("no answer"), [WEB]) == sample([WEB])


def test_an_agent_without_the_right_goes_on_with_no_services():
    assert listed(NoRights("forbidden")) == ()
