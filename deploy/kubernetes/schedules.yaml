# Prefect's server, and `otdist serve` on the file in the ConfigMap otdist-schedules.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: otdist-schedules
spec:
  replicas: 1
  # An old pod that stopped after the new one had started would pause the schedules.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: otdist-schedules}
  template:
    metadata:
      labels: {app: otdist-schedules}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      terminationGracePeriodSeconds: 45
      containers:
        - name: schedules
          image: otdist:0.1.0
          args: [otdist, serve, /etc/otdist/schedules.yaml, --scheduler, "tcp://otdist-scheduler:8786"]
          env:
            - {name: PREFECT_API_URL, value: "http://otdist-prefect:4200/api"}
            - {name: PREFECT_UI_URL, value: "http://127.0.0.1:4200"}
          envFrom:
            - secretRef: {name: otdist-credentials, optional: true}
          resources:
            requests: {cpu: "2", memory: 8Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: schedules, mountPath: /etc/otdist, readOnly: true}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: otdist-data}
        - name: schedules
          configMap: {name: otdist-schedules}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: otdist-prefect
spec:
  # Its SQLite database takes one writer.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: otdist-prefect}
  template:
    metadata:
      labels: {app: otdist-prefect}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      containers:
        - name: prefect
          image: otdist:0.1.0
          args: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
          env:
            - {name: PREFECT_SERVER_UI_API_URL, value: "http://127.0.0.1:4200/api"}
          ports:
            - {name: http, containerPort: 4200}
          readinessProbe:
            httpGet: {port: http, path: /api/health}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
          volumeMounts:
            - {name: prefect, mountPath: /home/otdist/.prefect}
      volumes:
        - name: prefect
          persistentVolumeClaim: {claimName: otdist-prefect}
---
apiVersion: v1
kind: Service
metadata:
  name: otdist-prefect
spec:
  type: ClusterIP
  selector: {app: otdist-prefect}
  ports:
    - {name: http, port: 4200, targetPort: http}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: otdist-prefect
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 5Gi}
