# The other pods exit, and are started again, until this has brought the schema up to date.
apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
spec:
  backoffLimit: 10
  # A Job cannot be changed, so it goes away, and the next `apply` runs it afresh.
  ttlSecondsAfterFinished: 60
  template:
    metadata:
      labels: {app: migrate, backend-client: "true"}
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: migrate
          image: loopwright
          imagePullPolicy: IfNotPresent
          args: [db, upgrade, --worker-role, loopwright_worker]
          env:
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: loopwright, key: POSTGRES_PASSWORD}
            - name: LOOPWRIGHT_DATABASE_URL
              value: postgresql://loopwright:$(POSTGRES_PASSWORD)@postgres:5432/loopwright
            - name: LOOPWRIGHT_WORKER_PASSWORD
              valueFrom:
                secretKeyRef: {name: loopwright, key: WORKER_PASSWORD}
          resources:
            requests: {cpu: 100m, memory: 192Mi}
            limits: {cpu: "1", memory: 512Mi}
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
