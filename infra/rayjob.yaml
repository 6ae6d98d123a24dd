# A search on KubeRay. The Secret `actspan` holds the AWS_* variables and MLFLOW_TRACKING_URI.
# The search's state is on S3, so each retry resumes it.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: actspan-search
spec:
  entrypoint: actspan tune petal --data s3://BUCKET/data --out s3://BUCKET/search --address auto
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: &image REGISTRY/actspan:0.3.0
              envFrom: &secrets [{secretRef: {name: actspan}}]
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: gpus
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                envFrom: *secrets
                resources:
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
