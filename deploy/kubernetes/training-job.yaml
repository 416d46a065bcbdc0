# Two ranks that read /data/train. Set the image, then: kubectl create --filename deploy/kubernetes/training-job.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: shardfeed-trainer
  namespace: shardfeed
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 2
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, seccompProfile: {type: RuntimeDefault}}
      # Only this container has the admin token. Registering is safe to repeat, and to do from all ranks at once.
      initContainers:
        - name: register
          image: registry.example.com/shardfeed:0.1.0
          args: [register, /data/train, --name, train]
          env:
            - {name: SHARDFEED_ADDRESS, value: "shardfeed-coordinator:7400"}
            - name: SHARDFEED_TOKEN
              valueFrom: {secretKeyRef: {name: shardfeed, key: token}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      containers:
        - name: trainer
          image: registry.example.com/shardfeed:0.1.0
          command: [python, /opt/shardfeed/examples/trainer.py, train, --registered, --job=$(JOB_UID)]
          env:
            - {name: SHARDFEED_ADDRESS, value: "shardfeed-coordinator:7400"}
            - name: SHARDFEED_TOKEN
              valueFrom: {secretKeyRef: {name: shardfeed, key: read-token}}
            - {name: WORLD_SIZE, value: "2"}
            - name: RANK
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}
            - name: JOB_UID
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
