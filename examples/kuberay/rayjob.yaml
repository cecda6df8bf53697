# A RayJob for KubeRay 1.4 or later, with its workers on spot nodes. It has not been run on Kubernetes.
# Replace the image, the bucket and the node labels, which are Karpenter's here.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: regrow-flights
spec:
  entrypoint: python /home/ray/train.py s3://BUCKET/flights/ late s3://BUCKET/runs/late
  shutdownAfterJobFinishes: true
  # If the head is lost, a new cluster runs the same command, which resumes from the run directory.
  backoffLimit: 3
  # The submitter is a pod of its own, and takes no node selector from the groups below.
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      nodeSelector:
        karpenter.sh/capacity-type: on-demand
      containers:
        - name: submitter
          image: REGISTRY/regrow
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # The head runs the driver and the tracker, and no worker.
      template:
        spec:
          restartPolicy: Never
          nodeSelector:
            karpenter.sh/capacity-type: on-demand
          containers:
            - name: ray-head
              image: REGISTRY/regrow
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: spot
        # KubeRay submits the job only once all replicas run. So start with none: regrow asks the
        # autoscaler for all its workers at once, and begins when it has its minimum.
        replicas: 0
        minReplicas: 0
        maxReplicas: 10 # Room for replacements beside pods that are draining or slow.
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            # SIGTERM makes Ray drain the node, and regrow move its ranks. This must outlast that.
            terminationGracePeriodSeconds: 100
            nodeSelector:
              karpenter.sh/capacity-type: spot
            containers:
              - name: ray-worker
                image: REGISTRY/regrow
                env:
                  - {name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: "90"}
                resources:
                  requests: {cpu: "7", memory: 26Gi}
                  limits: {cpu: "7", memory: 26Gi}
