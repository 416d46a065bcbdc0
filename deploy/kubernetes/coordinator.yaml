apiVersion: v1
kind: Service
metadata:
  name: shardfeed-coordinator
spec:
  selector: {app.kubernetes.io/name: shardfeed-coordinator}
  ports:
    - {name: grpc, port: 7400}
    - {name: http, port: 7480}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shardfeed-coordinator
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: shardfeed-coordinator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: shardfeed-coordinator}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would define SHARDFEED_* variables
      securityContext: {runAsNonRoot: true, runAsUser: 10001, seccompProfile: {type: RuntimeDefault}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: shardfeed-coordinator}
      containers:
        - name: coordinator
          image: shardfeed
          args: [coordinator, --redis, "redis://shardfeed-redis:6379", --host, 0.0.0.0, --plaintext]
          env:
            - name: SHARDFEED_TOKEN
              valueFrom: {secretKeyRef: {name: shardfeed, key: token}}
            - name: SHARDFEED_READ_TOKEN
              valueFrom: {secretKeyRef: {name: shardfeed, key: read-token}}
            - name: SHARDFEED_REDIS_PASSWORD
              valueFrom: {secretKeyRef: {name: shardfeed, key: redis-password}}
          ports:
            - {name: grpc, containerPort: 7400}
            - {name: http, containerPort: 7480}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 15
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: shardfeed-coordinator
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: shardfeed-coordinator}
