# The same application as `tutti serve --ray`. On a Ray cluster whose nodes all have Tutti installed:
#
#   serve run --address auto deploy/ray-serve.yaml
#
# Keys do not go here, since Ray shows this file: set TUTTI_API_KEY on every node before `ray start`.

# Gateway replicas listen on the port themselves.
proxy_location: Disabled

applications:
  - name: tutti
    import_path: tutti_server.gateway.cluster.config:build
    route_prefix: null
    # Any flag of `tutti serve`.
    args:
      host: 127.0.0.1 # On a cluster of several machines, 0.0.0.0.
      port: 8000
      # On the head node.
      data_dir: ~/.local/share/tutti
      # The default. Every model replica loads each of them.
      model: [nvidia/parakeet-tdt-0.6b-v3, openai/whisper-small]
      gateways: 1-2
      replicas: 1-4
      replica_cpus: 1
