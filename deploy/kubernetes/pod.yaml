# What the three Deployments share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: every
spec:
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # or the Service `upwell` would set UPWELL_PORT to a URL
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # Numba ignores a cache on a read-only file system.
        - name: kernels
          image: upwell
          command: [cp, -R, /var/cache/upwell/., /kernels]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 64Mi}
          volumeMounts:
            - {name: kernels, mountPath: /kernels}
      containers:
        - name: upwell
          image: upwell
          workingDir: /etc/upwell
          envFrom:
            - secretRef: {name: upwell}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/upwell, readOnly: true}
            - {name: kernels, mountPath: /var/cache/upwell}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: settings
          configMap: {name: upwell}
        - name: kernels
          emptyDir: {}
        - name: scratch
          emptyDir: {}
