# Make the secret first:
#   kubectl create secret generic shop-database --from-literal=url=postgresql://...
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop-node
spec:
  replicas: 2
  selector:
    matchLabels:
      app: shop-node
  template:
    metadata:
      labels:
        app: shop-node
    spec:
      # A stop takes up to 25 s for running jobs, 5 s for their grace and 10 s for the last write.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
      containers:
        - name: node
          image: shop-node:1  # Push the image that you built, and name it here.
          env:
            - name: FUSEE_DB
              valueFrom:
                secretKeyRef:
                  name: shop-database
                  key: url
          resources:
            requests:
              cpu: 500m
              memory: 256Mi
            limits:
              cpu: "1"  # The node reads this limit, and so has four workers.
              memory: 512Mi
          # A rollout stops an old pod only once a new one has passed this probe. The half hour
          # leaves time for a migration.
          startupProbe:
            exec:
              command: ["fusee", "health", "--local"]
            periodSeconds: 5
            timeoutSeconds: 15
            failureThreshold: 360
          # This fails during a database outage too. It allows three minutes, since the node itself
          # keeps its jobs frozen through an outage of up to two.
          livenessProbe:
            exec:
              command: ["fusee", "health", "--local"]
            periodSeconds: 30
            timeoutSeconds: 15
            failureThreshold: 7
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
          volumeMounts:
            - name: tmp
              mountPath: /tmp
      volumes:
        # This outlasts a restart of the container, so the new node sees at once that the old one
        # is dead, and takes its jobs back without waiting for the lease.
        - name: tmp
          emptyDir: {}
