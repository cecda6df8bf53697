# A RayJob with its workers on spot nodes. It has not been run on Kubernetes.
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
  rayClusterSpec:
    rayVersion: "2.61.0"
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # The head runs the driver and the tracker, and no worker.
      template:
        spec:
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
        replicas: 8
        minReplicas: 8
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            nodeSelector:
              karpenter.sh/capacity-type: spot
            containers:
              - name: ray-worker
                image: REGISTRY/regrow
                resources:
                  requests: {cpu: "7", memory: 26Gi}
                  limits: {cpu: "7", memory: 26Gi}
