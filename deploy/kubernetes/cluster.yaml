# A Dask cluster that grows with its work. Needs the Dask Kubernetes operator.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: otdist
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      containers:
        - name: scheduler
          image: otdist:0.1.0
          args: [dask, scheduler, --port, "8786", --dashboard-address, ":8787", --preload, otdist_pipelines.clusters.autoscaling]
          env:
            # A pass is seconds of work, and at Dask's default of 5 s a worker the cluster would hardly grow.
            - {name: DASK_DISTRIBUTED__ADAPTIVE__TARGET_DURATION, value: 1s}
            # Without the last of these, the operator must match Dask's version to ask what to scale.
            - name: DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES
              value: >-
                ["distributed.http.health", "distributed.http.statics", "distributed.http.scheduler.info",
                "distributed.http.scheduler.json", "distributed.http.scheduler.api"]
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
          resources:
            requests: {cpu: "1", memory: 2Gi}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: otdist
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
  worker:
    replicas: 2
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      containers:
        # The operator sets DASK_WORKER_NAME and DASK_SCHEDULER_ADDRESS.
        - name: worker
          image: otdist:0.1.0
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1", --memory-limit, 3500MB]
          envFrom:
            - secretRef: {name: otdist-credentials, optional: true}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: otdist-data}
---
apiVersion: kubernetes.dask.org/v1
kind: DaskAutoscaler
metadata:
  name: otdist
spec:
  cluster: otdist
  # A job waits for its first worker before it submits the tasks that would ask for one.
  minimum: 1
  maximum: 32
---
# Workers read and write tables themselves, at the same paths as the schedules.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: otdist-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
---
# Whoever reaches Dask or Prefect can run any code there, so admit only this namespace, and keep it for otdist.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: otdist
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: dask-operator
