apiVersion: apps/v1
kind: Deployment
metadata:
  name: trainer
spec:
  replicas: 1
  selector:
    matchLabels: {app: trainer}
  template:
    metadata:
      labels: {app: trainer, backend-client: "true"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      # Never on a node that times.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: loopwright/target, operator: DoesNotExist}
      terminationGracePeriodSeconds: 30
      containers:
        - name: trainer
          image: loopwright
          imagePullPolicy: IfNotPresent
          args: [trainer]
          env:
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: loopwright, key: POSTGRES_PASSWORD}
            - name: LOOPWRIGHT_DATABASE_URL
              value: postgresql://loopwright:$(POSTGRES_PASSWORD)@postgres:5432/loopwright
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: loopwright, key: REDIS_PASSWORD}
            - name: LOOPWRIGHT_BROKER_URL
              value: redis://:$(REDIS_PASSWORD)@redis:6379/0
          startupProbe:
            exec:
              command: [loopwright, trainer, --check]
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 30
          livenessProbe:
            exec:
              command: [loopwright, trainer, --check]
            periodSeconds: 30
            timeoutSeconds: 20
          resources:
            requests: {cpu: 100m, memory: 1Gi}
            limits: {cpu: "2", memory: 4Gi}
          volumeMounts:
            - {name: home, mountPath: /var/lib/loopwright}
            - {name: tmp, mountPath: /tmp}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: home
          emptyDir: {sizeLimit: 16Mi}
        - name: tmp
          emptyDir: {sizeLimit: 16Mi}
