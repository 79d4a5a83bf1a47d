# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: one quiet client fires in the middle of a flood, and the flood alone does not
    interval: 1m
    input_series:
      - series: 'xdp429_rule_info{job="xdp429",instance="a",rule="web",unit="requests",limit="1/s",algorithm="token-bucket",action="reject"}'
        values: 1x30
      - series: 'xdp429_clients_limited_total{job="xdp429",instance="a",rule="web"}'
        values: 0+50000x30
      - series: 'xdp429_quiet_clients_limited_total{job="xdp429",instance="a",rule="web"}'
        values: 0x9 1x20
    promql_expr_test:
      - eval_time: 9m
        expr: count by (alertname, instance, rule, table, interface) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 16m
        expr: count by (alertname, instance, rule, table, interface) (ALERTS{alertstate="firing"})
        exp_samples: []
    alert_rule_test:
      - eval_time: 10m
        alertname: Xdp429QuietClientThrottled
        exp_alerts:
          - exp_labels: {job: xdp429, instance: a, rule: web, severity: warning}
            exp_annotations:
              summary: Rule web on a throttled a normally quiet client
              description: The log's quiet_limited lines name it; 'xdp429 inspect CLIENT' says why.

  - name: a dry run throttles nobody, and a counter that starts again is no event
    interval: 1m
    input_series:
      - series: 'xdp429_rule_info{job="xdp429",instance="a",rule="trial",unit="requests",limit="1/s",algorithm="token-bucket",action="log"}'
        values: 1x30
      - series: 'xdp429_quiet_clients_limited_total{job="xdp429",instance="a",rule="trial"}'
        values: 0+1x30
      - series: 'xdp429_rule_info{job="xdp429",instance="a",rule="web",unit="requests",limit="1/s",algorithm="token-bucket",action="reject"}'
        values: 1x30
      - series: 'xdp429_quiet_clients_limited_total{job="xdp429",instance="a",rule="web"}'
        values: 7x8 0x20
    promql_expr_test:
      - eval_time: 10m
        expr: count by (alertname, instance, rule, table, interface) (ALERTS{alertstate="firing"})
        exp_samples: []

  - name: a full table that evicts is under pressure only once it turns over quickly
    interval: 1m
    input_series:
      - series: 'xdp429_table_entries{job="xdp429",instance="a",table="unproven_buckets"}'
        values: 99000x30
      - series: 'xdp429_table_capacity{job="xdp429",instance="a",table="unproven_buckets"}'
        values: 100000x30
      - series: 'xdp429_table_entries{job="xdp429",instance="a",table="proven_buckets"}'
        values: 10x30
      - series: 'xdp429_table_capacity{job="xdp429",instance="a",table="proven_buckets"}'
        values: 100000x30
      - series: 'xdp429_bucket_inserts_total{job="xdp429",instance="a",result="inserted"}'
        values: 0+600x15 9000+60000x14
    promql_expr_test:
      - eval_time: 15m
        expr: count by (alertname, instance, rule, table, interface) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 28m
        expr: count by (alertname, instance, rule, table, interface) (ALERTS{alertstate="firing"})
        exp_samples:
          - labels: '{alertname="Xdp429TablePressure",instance="a",table="unproven_buckets"}'
            value: 1

  - name: a table that never evicts fills up
    interval: 1m
    input_series:
      - series: 'xdp429_table_entries{job="xdp429",instance="a",table="flows"}'
        values: 80000x9 95000x20
      - series: 'xdp429_table_capacity{job="xdp429",instance="a",table="flows"}'
        values: 100000x30
    promql_expr_test:
      - eval_time: 12m
        expr: count by (alertname, instance, rule, table, interface) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 16m
        expr: count by (alertname, instance, rule, table, interface) (ALERTS{alertstate="firing"})
        exp_samples:
          - labels: '{alertname="Xdp429TableNearlyFull",instance="a",table="flows"}'
            value: 1

  - name: a connection, and later a client, finds no room
    interval: 1m
    input_series:
      - series: 'xdp429_flow_overflows_total{job="xdp429",instance="a"}'
        values: 0x4 3x25
      - series: 'xdp429_bucket_inserts_total{job="xdp429",instance="a",result="failed"}'
        values: 0x19 1x10
    promql_expr_test:
      - eval_time: 4m
        expr: count by (alertname, instance, rule, table, interface) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 5m
        expr: count by (alertname, instance, rule, table, interface) (ALERTS{alertstate="firing"})
        exp_samples:
          - labels: '{alertname="Xdp429TableOverflow",instance="a"}'
            value: 1
      - eval_time: 15m
        expr: count by (alertname, instance, rule, table, interface) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 20m
        expr: count by (alertname, instance, rule, table, interface) (ALERTS{alertstate="firing"})
        exp_samples:
          - labels: '{alertname="Xdp429TableOverflow",instance="a"}'
            value: 1

  - name: forged sources
    interval: 1m
    input_series:
      - series: 'xdp429_bucket_inserts_total{job="xdp429",instance="a",result="deferred"}'
        values: 0x9 0+600000x20
    promql_expr_test:
      - eval_time: 12m
        expr: count by (alertname, instance, rule, table, interface) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 18m
        expr: count by (alertname, instance, rule, table, interface) (ALERTS{alertstate="firing"})
        exp_samples:
          - labels: '{alertname="Xdp429SourceFlood",instance="a"}'
            value: 1

  - name: the responder overflows for a moment, and then for long
    interval: 1m
    input_series:
      - series: 'xdp429_responder_overflows_total{job="xdp429",instance="a"}'
        values: 0 0 5x12 5+100x15
    promql_expr_test:
      - eval_time: 3m
        expr: count by (alertname, instance, rule, table, interface) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 5m
        expr: count by (alertname, instance, rule, table, interface) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 21m
        expr: count by (alertname, instance, rule, table, interface) (ALERTS{alertstate="firing"})
        exp_samples:
          - labels: '{alertname="Xdp429ResponderOverflow",instance="a"}'
            value: 1

  - name: one interface loses its guard
    interval: 1m
    input_series:
      - series: 'xdp429_interface_guarded{job="xdp429",instance="a",interface="eth0"}'
        values: 1x9 0x9
      - series: 'xdp429_interface_guarded{job="xdp429",instance="a",interface="eth1"}'
        values: 1x19
    promql_expr_test:
      - eval_time: 10m
        expr: count by (alertname, instance, rule, table, interface) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 11m
        expr: count by (alertname, instance, rule, table, interface) (ALERTS{alertstate="firing"})
        exp_samples:
          - labels: '{alertname="Xdp429Detached",instance="a",interface="eth0"}'
            value: 1

  - name: an agent is missed whatever its job is called, and other targets are not
    interval: 1m
    input_series:
      - series: 'up{job="xdp429",instance="a"}'
        values: 1x4 0x25
      - series: 'up{job="edge",instance="b"}'
        values: 1x4 0x25
      - series: 'xdp429_build_info{job="edge",instance="b",version="1"}'
        values: 1x4 stale
      - series: 'xdp429_agent_up{job="node",instance="c"}'
        values: 1x4 0x25
      - series: 'up{job="node",instance="d"}'
        values: 0x30
    promql_expr_test:
      - eval_time: 6m
        expr: count by (alertname, instance, rule, table, interface) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 25m
        expr: count by (alertname, instance, rule, table, interface) (ALERTS{alertstate="firing"})
        exp_samples:
          - labels: '{alertname="Xdp429AgentDown",instance="a"}'
            value: 1
          - labels: '{alertname="Xdp429AgentDown",instance="b"}'
            value: 1
          - labels: '{alertname="Xdp429AgentDown",instance="c"}'
            value: 1
