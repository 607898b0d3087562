# Optional. A Dask cluster needs the same versions throughout, so give the other pods this image too.
apiVersion: kubernetes.dask.org/v1
kind: DaskWorkerGroup
metadata:
  name: otdist-gpu
spec:
  cluster: otdist
  worker:
    replicas: 1
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: worker
          image: otdist:0.1.0-gpu
          # With two threads, one task reads while another computes.
          args: [dask, cuda, worker, --name, $(DASK_WORKER_NAME), --nthreads, "2", --memory-limit, 14GB]
          env:
            - {name: OTDIST_AUTO_GPU, value: "1"}
          envFrom:
            - secretRef: {name: otdist-credentials, optional: true}
          resources:
            requests: {cpu: "2", memory: 16Gi}
            limits: {memory: 16Gi, nvidia.com/gpu: "1"}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: otdist-data}
