# Tutti on Kubernetes with the KubeRay operator, 1.6 or later. This file has been linted, and never applied.
#
# 1. Build an image with Tutti's `ray` extra and a CUDA build of torch, and put its name in place of tutti:ray.
# 2. kubectl create secret generic tutti --from-literal=TUTTI_API_KEY=...
# 3. kubectl create secret generic tutti-ray --from-literal=auth_token="$(openssl rand -hex 32)"
# 4. kubectl apply -f deploy/kuberay.yaml
#
# It is a RayCluster and a Job, because a RayService takes its readiness from Serve's proxy, which Tutti does not use.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: tutti
spec:
  rayVersion: "2.61.0"
  # Ray's nodes and clients prove themselves to each other with this token. The operator gives it to each Ray pod.
  authOptions:
    mode: token
    secretName: tutti-ray
  enableInTreeAutoscaling: true
  headGroupSpec:
    rayStartParams:
      num-cpus: "0"
    template:
      spec:
        # Or the Service named tutti would set TUTTI_PORT, and others, in every pod.
        enableServiceLinks: false
        containers:
          - name: ray
            image: &image tutti:ray
            env: &env
              - name: RAY_USAGE_STATS_ENABLED
                value: "0"
              - name: RAY_worker_niceness
                value: "0"
            envFrom: &keys
              - secretRef:
                  name: tutti
            resources:
              limits: {cpu: "4", memory: 8Gi}
            # Jobs are kept and cut into segments here.
            volumeMounts:
              - {name: data, mountPath: /data}
        securityContext:
          # The image's user.
          fsGroup: 10001
          fsGroupChangePolicy: OnRootMismatch
        volumes:
          - name: data
            persistentVolumeClaim:
              claimName: tutti-data
  workerGroupSpecs:
    # One gateway replica a pod, so that the Service knows each one's readiness.
    - groupName: gateways
      replicas: 2
      minReplicas: 2
      maxReplicas: 10
      rayStartParams:
        num-cpus: "1"
      template:
        metadata:
          labels:
            app.kubernetes.io/name: tutti-gateway
        spec:
          enableServiceLinks: false
          containers:
            - name: ray
              image: *image
              env: *env
              envFrom: *keys
              ports:
                - {name: tutti, containerPort: 8000}
              readinessProbe:
                httpGet: {path: /readyz, port: tutti}
                periodSeconds: 1
                failureThreshold: 1
              resources:
                limits: {cpu: "2", memory: 4Gi}
    # With no CPUs in Ray's books, these pods take model replicas alone.
    - groupName: models
      replicas: 1
      minReplicas: 1
      maxReplicas: 4
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          enableServiceLinks: false
          containers:
            - name: ray
              image: *image
              env: *env
              envFrom: *keys
              resources:
                limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
---
# It must be a block device: SQLite does not work over a network file system.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tutti-data
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 25Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: tutti
spec:
  selector:
    app.kubernetes.io/name: tutti-gateway
  ports:
    - {name: http, port: 8000, targetPort: tutti}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: tutti
data:
  serve.yaml: |
    proxy_location: Disabled
    applications:
      - name: tutti
        import_path: tutti_server.gateway.cluster.config:build
        route_prefix: null
        args:
          host: 0.0.0.0
          data_dir: /data
          device: cuda
          gateways: 2-10
          replicas: 1-4
---
# Run it again after a change to the ConfigMap, or after the loss of the head pod.
apiVersion: batch/v1
kind: Job
metadata:
  name: tutti-deploy
spec:
  backoffLimit: 20
  template:
    spec:
      restartPolicy: OnFailure
      enableServiceLinks: false
      containers:
        - name: deploy
          image: tutti:ray
          command: [serve, deploy, --address, "http://tutti-head-svc:8265", /config/serve.yaml]
          env:
            - name: RAY_AUTH_MODE
              value: token
            - name: RAY_AUTH_TOKEN
              valueFrom:
                secretKeyRef: {name: tutti-ray, key: auth_token}
          volumeMounts:
            - {name: config, mountPath: /config}
      volumes:
        - name: config
          configMap:
            name: tutti
