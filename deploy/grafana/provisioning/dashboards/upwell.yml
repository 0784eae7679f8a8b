apiVersion: 1
providers:
  - name: upwell
    type: file
    options:
      path: /etc/grafana/dashboards
