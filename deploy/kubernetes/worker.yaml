apiVersion: v1
kind: Service
metadata:
  name: shardfeed-worker
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: shardfeed-worker}
  ports:
    - {name: grpc, port: 7401}
    - {name: http, port: 7481}
---
# A StatefulSet, so that a worker comes back with its name, and so its shards, and with its indexes.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: shardfeed-worker
spec:
  serviceName: shardfeed-worker
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: shardfeed-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: shardfeed-worker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would define SHARDFEED_* variables
      terminationGracePeriodSeconds: 60 # SIGTERM makes a worker drain
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: shardfeed
          args:
            - worker
            - --coordinator=shardfeed-coordinator:7400
            - --root=/data
            - --storage=shardfeed-data
            - --name=$(POD_NAME)
            - --advertise=$(POD_IP) # the worker adds its port, and brackets for IPv6
            - --host=0.0.0.0
            - --port=7401
            - --http-port=7481
            - --plaintext
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: SHARDFEED_TOKEN
              valueFrom: {secretKeyRef: {name: shardfeed, key: token}}
            - name: SHARDFEED_READ_TOKEN
              valueFrom: {secretKeyRef: {name: shardfeed, key: read-token}}
          ports:
            - {name: grpc, containerPort: 7401}
            - {name: http, containerPort: 7481}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 15
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            # The threads follow the CPU limit, and the cache of decoded images takes a quarter of the memory limit.
            requests: {cpu: "4", memory: 8Gi}
            limits: {cpu: "8", memory: 16Gi}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: data, mountPath: /data, readOnly: true}
            - {name: state, mountPath: /state}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: shardfeed-data, readOnly: true}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 50Gi}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: shardfeed-worker
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: shardfeed-worker}
  minReplicas: 2
  maxReplicas: 16
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: 75}}
  behavior:
    # A worker that leaves takes its caches with it, so an evaluation pause should not shrink the cluster.
    scaleDown:
      stabilizationWindowSeconds: 1800
      policies:
        - {type: Pods, value: 1, periodSeconds: 120}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: shardfeed-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: shardfeed-worker}
