# Prometheus alert rules for podpatch. They expect the labels job="podpatch" and node, as `daemonset --monitor` sets them.
# A cause that the whole fleet shares gives one alert with a count of nodes, since `podpatch status` lists them better.
# The chart installs them with alerts.kind. To use this file directly, put your runbook's URL in each runbook_url.
# The source is examples/deploy/alerts.yaml: `make generate` copies it into the chart.
groups:
  - name: podpatch
    interval: 1m
    rules:
      - alert: PodpatchPodUnhealthy
        expr: podpatch_healthy == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.static_pod }} on {{ $labels.node }} fails its check."
          description: "Run podpatch status. If a patch is the cause: podpatch pause {{ $labels.node }} --revert"
          runbook_url: docs/runbook.md#podpatchpodunhealthy

      - alert: PodpatchCheckFailing
        expr: podpatch_check_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A patch's own check fails on {{ $labels.node }}, though {{ $labels.static_pod }} works."
          description: Run podpatch status. If what it checks is gone for good, remove the check from the patch.
          runbook_url: docs/runbook.md#podpatchcheckfailing

      - alert: PodpatchRollbackFailed
        expr: podpatch_state{state="failed"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A change to {{ $labels.static_pod }} failed on {{ $labels.node }}, and so did the rollback."
          description: Drain the node. podpatch status quotes the pod's log tail.
          runbook_url: docs/runbook.md#podpatchrollbackfailed

      - alert: PodpatchRolloutHalted
        expr: count by (static_pod) (podpatch_state{state=~"rolled-back|held"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A change to {{ $labels.static_pod }} has failed or was rolled back, and {{ $value }} node(s) run without it."
          description: Run podpatch status, then fix the patch, undo the rollout, or run podpatch retry.
          runbook_url: docs/runbook.md#podpatchrollouthalted

      - alert: PodpatchRolloutBlocked
        expr: max by (by_node) (podpatch_rollout_blocked)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The rollout can't go on, since no node of its stage can take the change. One of them is {{ $labels.by_node }}."
          description: podpatch status says why, and gives the command that lets it go on.
          runbook_url: docs/runbook.md#podpatchrolloutblocked

      # Any other state that is not up to date, so that one which a later release adds is covered too.
      - alert: PodpatchNotPatched
        expr: |
          count by (static_pod, state) (
            podpatch_state{state!~"patched|written|unpatched|waiting|applying|unverified|skipped|paused|reverted|failed|rolled-back|held|contested"}
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.static_pod }} is {{ $labels.state }} on {{ $value }} node(s)."
          description: podpatch status says why, and what to do.
          runbook_url: docs/runbook.md#podpatchnotpatched

      - alert: PodpatchSkippedByVersion
        expr: count by (static_pod) (podpatch_state{state="skipped"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.static_pod }} runs unpatched on {{ $value }} node(s): its version is outside every patch's range."
          description: Check the patches against the new version with podpatch check, then widen their versions.
          runbook_url: docs/runbook.md#podpatchskippedbyversion

      # By node first, since on a busy fleet some node is always in progress.
      # A node that waits for its stage, or is frozen, is meant to wait for as long as that takes.
      - alert: PodpatchStuck
        expr: |
          max by (node, static_pod) (podpatch_state{state=~"waiting|applying|unverified"})
          unless on (node, static_pod) podpatch_blocked{blocker="deferred"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.static_pod }} on {{ $labels.node }} has had no outcome for 30 minutes."
          description: podpatch status says what it waits for. If the node is unknown there, read its agent's log.
          runbook_url: docs/runbook.md#podpatchstuck

      - alert: PodpatchContested
        expr: podpatch_contested == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Another writer keeps undoing the patches to {{ $labels.static_pod }} on {{ $labels.node }}."
          description: Stop that writer, then run podpatch retry.
          runbook_url: docs/runbook.md#podpatchcontested

      - alert: PodpatchFrequentDrift
        expr: increase(podpatch_repairs_total[1h]) > 3
        labels: {severity: warning}
        annotations:
          summary: "The manifest of {{ $labels.static_pod }} on {{ $labels.node }} keeps being overwritten."
          description: Each repair restarts the pod. Find what else writes the file.
          runbook_url: docs/runbook.md#podpatchfrequentdrift

      - alert: PodpatchAgentProblem
        expr: count(podpatch_problem == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent can't work on {{ $value }} node(s)."
          description: podpatch status says why.
          runbook_url: docs/runbook.md#podpatchagentproblem

      - alert: PodpatchAgentDown
        expr: up{job="podpatch"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} does not answer."
          description: Nothing repairs drift there, and after a reboot the node runs the provider's pod.
          runbook_url: docs/runbook.md#podpatchagentdown

      - alert: PodpatchLeftPaused
        expr: count(count by (node) (podpatch_state{state=~"paused|reverted"}))
        for: 24h
        labels: {severity: info}
        annotations:
          summary: "podpatch has been paused for a day, now on {{ $value }} node(s)."
          description: Run podpatch resume, or remove the patches.
          runbook_url: docs/runbook.md#podpatchleftpaused

      # The second half is from kube-state-metrics. It alone sees a node whose agent never starts.
      - alert: PodpatchNodeStuckUnderTaint
        expr: |
          max by (node) (
            podpatch_gated == 1
            or kube_node_spec_taint{key="startup-taint.cluster-autoscaler.kubernetes.io/podpatch"}
          )
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} takes no workloads, since it is still under podpatch's startup taint."
          description: "Many such nodes can stop the autoscaler. Run: podpatch ungate {{ $labels.node }}"
          runbook_url: docs/runbook.md#podpatchnodestuckundertaint
