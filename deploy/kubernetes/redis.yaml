apiVersion: v1
kind: Service
metadata:
  name: shardfeed-redis
spec:
  selector: {app.kubernetes.io/name: shardfeed-redis}
  ports:
    - {name: redis, port: 6379}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: shardfeed-redis
spec:
  serviceName: shardfeed-redis
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: shardfeed-redis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: shardfeed-redis}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 999, fsGroup: 999, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: redis
          image: redis:7.2-alpine
          # The password goes in on standard input, since arguments show in the node's process list.
          command:
            - sh
            - -c
            - |
              exec redis-server - <<END
              dir /data
              appendonly yes
              requirepass $REDISCLI_AUTH
              END
          env:
            - name: REDISCLI_AUTH
              valueFrom: {secretKeyRef: {name: shardfeed, key: redis-password}}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            exec: {command: [sh, -c, redis-cli ping | grep -q PONG]}
            periodSeconds: 5
          livenessProbe:
            tcpSocket: {port: redis}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 8Gi}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: shardfeed-redis
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: shardfeed-redis}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: shardfeed-coordinator}
