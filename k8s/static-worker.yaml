apiVersion: apps/v1
kind: Deployment
metadata:
  name: static-worker
spec:
  replicas: 2
  selector:
    matchLabels: {app: static-worker}
  template:
    metadata:
      labels: {app: static-worker, backend-client: "true"}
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
      containers:
        - name: worker
          image: loopwright
          imagePullPolicy: IfNotPresent
          args: [worker, --static]
          env:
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
            periodSeconds: 30
            timeoutSeconds: 20
          # Memory and disk are above the sandbox's own caps, so that those end a greedy job first.
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {cpu: "2", memory: 10Gi}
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
