# Scrapes the Compose cluster from the host. Put a token, best the read-only one, in a file named `token` beside this.
#
# On Kubernetes, replace each `static_configs` with the pods' HTTP ports:
#
#   kubernetes_sd_configs: [{role: pod, namespaces: {names: [shardfeed]}}]
#   relabel_configs:
#     - source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_name, __meta_kubernetes_pod_container_port_name]
#       regex: shardfeed-worker;http    # or shardfeed-coordinator;http
#       action: keep
global:
  scrape_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: shardfeed-coordinator
    authorization: {credentials_file: token}
    static_configs:
      - targets: ["127.0.0.1:7480"]

  - job_name: shardfeed-worker
    authorization: {credentials_file: token}
    static_configs:
      - targets: ["127.0.0.1:7481", "127.0.0.1:7482"]
