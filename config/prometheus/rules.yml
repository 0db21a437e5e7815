groups:
  # One group, so that the alerts see these records from the same evaluation.
  - name: appliance-verdicts
    rules:
      # Each record holds the counters that rose in the last 15 minutes, and by how much.
      # increase() would miss what happened during a long gap in the scrapes, and would take
      # the lower totals after a restore for a burst of new events.
      - record: appliance_refusals:rise15m
        expr: >
          appliance_refusals_total - last_over_time(appliance_refusals_total[1d] offset 15m) > 0
          or appliance_refusals_total - min_over_time(appliance_refusals_total[15m]) > 0
      - record: appliance_executions:rise15m
        expr: >
          appliance_executions_total - last_over_time(appliance_executions_total[1d] offset 15m) > 0
          or appliance_executions_total - min_over_time(appliance_executions_total[15m]) > 0
      - record: appliance_climb_findings:rise15m
        expr: >
          appliance_climb_findings_total - last_over_time(appliance_climb_findings_total[1d] offset 15m) > 0
          or appliance_climb_findings_total - min_over_time(appliance_climb_findings_total[15m]) > 0

      - alert: ReceiptReplayed
        expr: appliance_refusals:rise15m{code="NONCE_ALREADY_SPENT"}
        labels: {severity: warning}
        annotations:
          summary: A spent receipt was presented again, and refused. `appliance log` names it.

      - alert: BadSignature
        expr: appliance_refusals:rise15m{code=~"SIGNATURE_INVALID|GRANT_HOLDER_MISMATCH"}
        labels: {severity: warning}
        annotations:
          summary: The signature of a receipt or of a grant's holder did not verify. `appliance log` gives the cause.

      - alert: Tampering
        expr: >
          appliance_refusals:rise15m{code=~"RECEIPT_NOT_BOUND_TO_THIS_JOB_CONTENT|ROUTE_MANIFEST_MISMATCH|ROUTE_CHANGED_AFTER_AUTHORIZATION"}
        labels: {severity: critical}
        annotations:
          summary: A job or its route changed after it was signed ({{ $labels.code }}). `appliance log` names it.

      - alert: CriticalFinding
        expr: appliance_climb_findings:rise15m{severity="critical"}
        labels: {severity: critical}
        annotations:
          summary: The cheat monitor found {{ $labels.pattern }}. `appliance audit` names the attempts.

      - alert: RunIndeterminate
        expr: appliance_executions:rise15m{code=~"EXECUTION_INDETERMINATE|EXECUTION_NOT_STARTED"}
        labels: {severity: critical}
        annotations:
          summary: A nonce was spent, and a fault cut its run short. It will not run again; see `appliance log`.

      - alert: TrustRootUnsafe
        expr: >
          max by (job, instance) (
            appliance_worker_problem{part="trust_root"} == 1
            or appliance_refusals:rise15m{code=~"TRUST_ROOT_.+"}
          )
        labels: {severity: critical}
        annotations:
          summary: The home's config/ is or was unsafe, absent or malformed. `appliance doctor` gives the fix.

  - name: appliance-health
    rules:
      - alert: WorkerSilent
        expr: appliance_worker_phase{phase="silent"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Worker {{ $labels.worker }} did not stop cleanly, and its heartbeat has ceased.

      - alert: NoWorker
        expr: appliance_workers_alive == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker is running. Receipts wait, unspent, until they expire.

      - alert: WorkerProblem
        expr: appliance_worker_problem{part!="trust_root"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Worker {{ $labels.worker }} reports a problem ({{ $labels.part }}). `appliance status` describes it.

      - alert: ResultsHeld
        expr: appliance_oldest_held_job_age_seconds > 86400
        labels: {severity: warning}
        annotations:
          summary: Held results have waited over a day to be released or rejected. `appliance pending` lists them.

      - alert: SourceUnreadable
        expr: appliance_source_readable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The gateway cannot read a source ({{ $labels.source }}), so alerts on it are blind. Its log says why.

      - alert: GatewayDown
        expr: up{job="appliance"} == 0 or absent(up{job="appliance"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot scrape the gateway, so every other alert is blind.
