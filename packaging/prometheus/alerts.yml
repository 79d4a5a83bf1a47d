# Alert rules for xdp429. Name this file under `rule_files` in prometheus.yml.
groups:
  - name: xdp429
    rules:
      # The kernel counts these, so a flood that fills the per-client series cannot hide one.
      - alert: Xdp429QuietClientThrottled
        expr: >-
          increase(xdp429_quiet_clients_limited_total[5m]) > 0
          unless ignoring (unit, limit, algorithm, action) xdp429_rule_info{action="log"}
        labels:
          severity: warning
        annotations:
          summary: "Rule {{ $labels.rule }} on {{ $labels.instance }} throttled a normally quiet client"
          description: "The log's quiet_limited lines name it; 'xdp429 inspect CLIENT' says why."

      # A table that evicts is full in normal use. It is under pressure when it forgets quickly.
      - alert: Xdp429TablePressure
        expr: >-
          xdp429_table_entries{table=~"(un)?proven_buckets"} / xdp429_table_capacity > 0.9
          and ignoring (table, result)
          600 * rate(xdp429_bucket_inserts_total{result="inserted"}[5m])
          > ignoring (table, result) xdp429_table_capacity{table="unproven_buckets"}
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Table {{ $labels.table }} on {{ $labels.instance }} forgets clients within ten minutes"
          description: "Unless this is a flood of forged sources, raise max-clients."

      - alert: Xdp429TableNearlyFull
        expr: xdp429_table_entries{table=~"kept_buckets|flows"} / xdp429_table_capacity > 0.9
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Table {{ $labels.table }} on {{ $labels.instance }} is over 90% full"
          description: "It never evicts. For flows, raise max-connections; kept_buckets holds plans' members and open connections."

      - alert: Xdp429TableOverflow
        expr: >-
          increase(xdp429_flow_overflows_total[5m]) > 0
          or ignoring (result) increase(xdp429_bucket_inserts_total{result="failed"}[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "A table on {{ $labels.instance }} had no room for a connection or a client"
          description: "'xdp429 status' says which."

      - alert: Xdp429SourceFlood
        expr: rate(xdp429_bucket_inserts_total{result="deferred"}[2m]) > 100
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} sees more new sources than it gives buckets to"
          description: "They are probably forged. Per-client rules admit each one's first packet; a rule with key = global caps them all."

      - alert: Xdp429ResponderOverflow
        expr: rate(xdp429_responder_overflows_total[2m]) > 0
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: "The responder on {{ $labels.instance }} is past its budgets"
          description: "The limits hold, but some refused clients get no 429. 'xdp429 top' shows who is refused most."

      - alert: Xdp429Detached
        expr: xdp429_interface_guarded == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "No limit is in force on {{ $labels.interface }} of {{ $labels.instance }}"
          description: "The interface is missing, or the programs were taken off it. See 'xdp429 status'."

      # The target is known by its job's name, or by what it served in the last day.
      - alert: Xdp429AgentDown
        expr: >-
          up == 0 and on (job, instance) (up{job="xdp429"} or max_over_time(xdp429_build_info[1d]))
          or xdp429_agent_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The xdp429 agent on {{ $labels.instance }} does not answer"
          description: "After a crash the limits hold; after a stop they are lifted. 'xdp429 status' says which."
