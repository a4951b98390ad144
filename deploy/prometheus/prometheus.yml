# For deploy/compose. Add an `alerting` section to send the alerts to your Alertmanager.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files:
  - alerts.yml
scrape_configs:
  - job_name: gpuferry # The rules rely on this name.
    static_configs:
      - targets: ["gpuferry:7457"]
