apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  replicas: 1
  strategy:
    # A node has no room for a new pod until its old one has gone.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app: worker}
  template:
    metadata:
      labels: {app: worker, backend-client: "true"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      terminationGracePeriodSeconds: 45
      tolerations:
        - {key: loopwright/measuring, operator: Exists, effect: NoSchedule}
      affinity:
        # Pods share no measuring lock, so a node gets one of them, whatever its target.
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchExpressions:
                  - {key: app, operator: In, values: [worker]}
      containers:
        - name: worker
          image: loopwright
          imagePullPolicy: IfNotPresent
          args: [worker, --kind, cpu, --target, $(TARGET)]
          env:
            - name: TARGET
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['loopwright/target']"}
            - name: WORKER_PASSWORD
              valueFrom:
                secretKeyRef: {name: loopwright, key: WORKER_PASSWORD}
            - name: LOOPWRIGHT_DATABASE_URL
              value: postgresql://loopwright_worker:$(WORKER_PASSWORD)@postgres:5432/loopwright
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: loopwright, key: REDIS_PASSWORD}
            - name: LOOPWRIGHT_BROKER_URL
              value: redis://:$(REDIS_PASSWORD)@redis:6379/0
          startupProbe:
            exec:
              command: [loopwright, worker, --check]
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 30
          livenessProbe:
            exec:
              command: [loopwright, worker, --check]
            periodSeconds: 60
            timeoutSeconds: 20
          # Whole cores, with requests equal to limits: the static CPU manager then gives them to no one else.
          # Memory and disk are above the sandbox's own caps, so that those end a greedy job first.
          resources:
            requests: {cpu: "4", memory: 10Gi}
            limits: {cpu: "4", memory: 10Gi}
          volumeMounts:
            - {name: home, mountPath: /var/lib/loopwright}
            - {name: tmp, mountPath: /tmp}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: home
          emptyDir: {sizeLimit: 12Gi}
        - name: tmp
          emptyDir: {sizeLimit: 64Mi}
