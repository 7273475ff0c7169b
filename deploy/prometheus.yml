scrape_configs:
  - job_name: tutti
    scrape_interval: 5s
    authorization:
      credentials_file: /run/secrets/tutti_key
    static_configs:
      - targets: ["tutti:8000"]
