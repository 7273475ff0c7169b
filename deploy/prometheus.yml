scrape_configs:
  - job_name: tutti
    scrape_interval: 5s
    authorization:
      # The server's --metrics-key sees every account's series. Any other key sees only its own.
      credentials_file: /run/secrets/tutti_key
    static_configs:
      - targets: ["tutti:8000"]
